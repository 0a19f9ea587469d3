import pytest

from knockon.errors import KnockonError
from knockon.schemas.settings.loading import load_config
from knockon.schemas.settings.root import Config
from tests.support.trees import write


def load(folder, files, environ=(), **flags):
    write(folder, files)
    return load_config(folder, dict(environ), flags)


def test_flags_beat_variables_which_beat_our_file_which_beats_pyproject(tmp_path):
    assert load(tmp_path, {}) == Config()
    assert load(tmp_path, {"pyproject.toml": "[tool.knockon]\nwait_s = 1"}).wait_s == 1
    assert load(tmp_path, {"pyproject.toml": "[tool]\nknockon = { wait_s = 2 }"}).wait_s == 2
    windows = b'\xef\xbb\xbfmode = "observe"\r\nwait_s = 3\r\n'
    assert load(tmp_path, {"knockon.toml": windows}) == Config(mode="observe", wait_s=3)
    environ = {"KNOCKON_MODE": "enforce", "KNOCKON_WAIT_S": "", "KNOCKON_HOME": "elsewhere"}
    assert load(tmp_path, {}, environ, mode=None) == Config(mode="enforce", wait_s=3)
    assert load(tmp_path, {}, environ, mode="advise").mode == "advise"


def test_a_broken_pyproject_stops_a_start_only_if_our_settings_are_in_it(tmp_path):
    assert load(tmp_path, {"pyproject.toml": "[project"}) == Config()
    with pytest.raises(KnockonError, match=r"pyproject\.toml is not valid TOML"):
        load(tmp_path, {"pyproject.toml": "[tool.knockon]\n[project"})


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (
            "[observers.pytest]\ntimeout = 1",
            "unknown key 'observers.pytest.timeout'; the nearest known one is 'timeout_s'",
        ),
        ("only = []", "unknown key 'only'; it belongs under [observers]"),
        (
            "[observers]\nmode = 'observe'",
            "unknown key 'observers.mode'; it belongs at the top, above any table",
        ),
        (
            "[tool.knockon]",
            "unknown key 'tool'; [tool.knockon] is for pyproject.toml, "
            "and here its keys go at the top",
        ),
        ("mode = 'loud'", "mode = 'loud': Input should be 'observe', 'advise' or 'enforce'"),
        ("observers.only = 'ruff'", "observers.only = 'ruff': It should be a list, in [brackets]"),
        ("observers = ['ruff']", "observers = ['ruff']: It should be a table"),
    ],
)
def test_a_bad_setting_is_named_with_what_to_write_instead(tmp_path, content, fault):
    with pytest.raises(KnockonError) as raised:
        load(tmp_path, {"knockon.toml": content})
    assert str(raised.value) == f"Bad setting in knockon.toml: {fault}."


def test_settings_that_cannot_be_read_are_never_silently_dropped(tmp_path):
    with pytest.raises(KnockonError, match=r"Did you mean KNOCKON_WAIT_S\?"):
        load(tmp_path, {}, {"KNOCKON_WAITS": "1"})
    with pytest.raises(KnockonError, match="Bad setting in KNOCKON_WAIT_S: wait_s = 'soon'"):
        load(tmp_path, {}, {"KNOCKON_WAIT_S": "soon"})
    (tmp_path / "knockon.toml").symlink_to("gone.toml")
    with pytest.raises(KnockonError, match="Cannot read"):
        load(tmp_path, {})
    with pytest.raises(KnockonError, match="Save it as UTF-8"):
        load(tmp_path, {"gone.toml": "wait_s = 1  # café".encode("latin-1")})
    assert load(tmp_path, {"gone.toml": "wait_s = 1".encode("utf-16")}).wait_s == 1
