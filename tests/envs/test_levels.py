import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.sokoban import SokobanEnv, levels, read_levels

XSB = """\
; Two rooms
Title: First

  ####
###  #
#@$ .#
######
Author: nobody

; 2
######
#+$ *#
#    #
######
"""
EXPECTED = [["######", "###__#", "#PX_O#", "######"], ["######", "#SX_√#", "#____#", "######"]]


def read(tmp_path, data):
    (tmp_path / "my levels.xsb").write_bytes(data)
    return [board.rows() for board in read_levels(tmp_path / "my levels.xsb")]


@pytest.mark.parametrize(
    "data",
    [
        XSB.encode(),
        XSB.encode("utf-8-sig"),
        XSB.encode("utf-16"),
        XSB.replace("\n", " \r\n").encode(),
        XSB.replace("First", "Première").encode("cp1252"),
        XSB.replace("#    #", "#-__-#").rstrip().encode(),
        ("##########\n\n" + XSB).encode(),
    ],
)
def test_levels_load_however_the_file_was_saved(tmp_path, data):
    assert read(tmp_path, data) == EXPECTED


def test_boxoban_levels_keep_their_order(tmp_path):
    text = "; 0\n#####\n#@$.#\n#####\n\n; 1\n#####\n#.$@#\n#####\n"
    assert [rows[1] for rows in read(tmp_path, text.encode())] == ["#PXO#", "#OXP#"]
    env = SokobanEnv(levels=str(tmp_path / "my levels.xsb"))
    assert env.reset(options={"problem": env.problems()[1]})[1]["board"][1] == "#OXP#"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no level"),
        ("#####\n#@$x#\n#####", "line 2: 'x'"),
        ("; a\n#####\n# $.#\n#####", "line 2: .*exactly one player"),
        ("#####\n#@$. \n#####", "walk off"),
        ("######\n#@$$.#\n######", "as many targets"),
    ],
)
def test_a_broken_level_is_reported_with_its_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text.encode())


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no file"):
        read_levels(tmp_path / "absent")
    monkeypatch.setattr(levels, "MAX_LEVELS_MIB", 1e-5)
    with pytest.raises(ValueError, match="over the limit"):
        read(tmp_path, XSB.encode())


@given(st.integers(0, len(XSB) - 1), st.text("#@$.*+ x\n", max_size=3))
def test_a_damaged_file_loads_or_names_itself(tmp_path_factory, position, noise):
    try:
        boards = read(
            tmp_path_factory.mktemp("fuzz"), (XSB[:position] + noise + XSB[position + 1 :]).encode()
        )
    except ValueError as error:
        assert "my levels.xsb" in str(error)
    else:
        assert all(sum(map("".join(rows).count, "PS")) == 1 for rows in boards)
