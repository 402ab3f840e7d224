from contextlib import closing

import pytest

from intent.errors import InputError
from intent.schema import Intent
from intent.translate.readers.corrections import Correction
from setpoint.storage.corrections import CorrectionStore
from setpoint.storage.store import Store


def test_a_correction_past_the_limit_is_refused_unless_it_replaces_one_or_one_is_forgotten(tmp_path, monkeypatch):
    def add(text):
        meant = Intent.model_validate({"name": "chat", "priority": "high"})
        return corrections.add(Correction(text=text, intents=[meant]), "admin")

    monkeypatch.setattr("setpoint.storage.corrections.MAX_CORRECTIONS", 2)
    with closing(Store(tmp_path / "db")) as store:
        corrections = CorrectionStore(store)
        add("first"), add("second")
        with pytest.raises(InputError, match="2 corrections are stored, which is the limit"):
            add("third")
        assert [each.text for each in corrections.all()] == ["first", "second"]
        corrections.forget(add("first").id)
        add("third")
        assert [each.text for each in corrections.all()] == ["second", "third"]
