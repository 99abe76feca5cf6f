import logging
import sys

import pytest

import pixvox as pv
from pixvox._log import log
from support import run_python


def test_every_severity_reaches_logging(caplog):
    with caplog.at_level(logging.DEBUG, "pixvox"):
        for severity in pv.Severity:
            log(severity, f"100%s {severity.name}")
    assert caplog.record_tuples == [
        ("pixvox", 20, "100%s INFO"),
        ("pixvox", 10, "100%s DEBUG"),
        ("pixvox", 30, "100%s WARNING"),
        ("pixvox", 40, "100%s ERROR"),
        ("pixvox", 25, "100%s SUCCESS"),
    ]


def test_a_callback_replaces_logging(caplog, messages):
    log(pv.Severity.ERROR, "caf\xe9")
    assert messages == [(pv.Severity.ERROR, "caf\xe9")]
    assert not caplog.records


@pytest.mark.usefixtures("messages")
def test_an_exception_in_the_callback_does_not_stop_the_caller(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: unraisable.append(event.exc_type))
    pv.set_log_callback(lambda severity, text: 1 / 0)
    log(pv.Severity.INFO, "text")
    assert unraisable == [ZeroDivisionError]


def test_only_warnings_and_errors_show_unless_verbose():
    result = run_python("""
import pixvox as pv
for verbose in (False, True, False):
    pv.set_verbose(verbose)
    for severity in pv.Severity:
        pv._log.log(severity, severity.name[0])
""")
    assert "".join(result.stderr.split()) == "WE" + "IDWES" + "WE"
