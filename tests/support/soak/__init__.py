"""Seeded agents that do mixed work in a daemon, and the checks of what it tells them and keeps."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{module}" for module in ("agent", "census", "ledger", "model", "run"))
)
