"""Reading `verify-torch --json`."""

import json


def check_with_the_tool(box, *arguments, **options):
    """By a hatch-torch that is installed elsewhere. Returns the checks by id."""
    result = box.run(box.tool / "bin" / "verify-torch", "--json", *arguments, **options)
    return {check["id"]: check for check in json.loads(result.stdout)["checks"]}


def alarms(checks):
    """The status of each check that warns or fails."""
    return {name: c["status"] for name, c in checks.items() if c["status"] in ("warn", "fail")}
