import subprocess
import sys

import pytest

from tests.clouds import report
from tests.conftest import on
from tests.harness import ROOT


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["aws-gpu", "fargate", "gcp-gpu"])
def test_the_examples_can_be_rehearsed(docker_target, name):
    command = [sys.executable, "-m", "tests.simulation.rehearse", f"examples/{name}.yaml"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "stood in for" in result.stdout
    assert "deleted the machines by itself" in result.stdout
    assert "Nothing is left" in result.stdout


@pytest.mark.thorough
@on("gcp")
def test_the_questions_of_the_live_report_can_be_answered(box):
    answers = list(report.answers(box))
    assert len(answers) == 8
    assert [answer for answer in answers if "NO:" in answer] == []
