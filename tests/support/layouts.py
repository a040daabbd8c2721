"""Run a test once under each layout that `init` can give any package."""

import pytest

from support.sandbox import HOOK_ONLY

both_layouts = pytest.mark.parametrize("init", [HOOK_ONLY, []], ids=["hook", "shared"])
