"""What every command does when it refuses its input."""


def assert_refused(result, message):
    """Assert that the command exited 2, with one error that holds the message."""
    assert result.exit_code == 2
    assert message in result.output
    assert [line[:6] for line in result.output.splitlines()].count("Error:") == 1
