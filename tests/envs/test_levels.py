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


CORRIDOR = ["#######", "#@ $ .#", "#######"]
IN_XML = "".join(f"\n      <L>{row}</L>" for row in CORRIDOR)


@pytest.mark.parametrize(
    "text",
    [
        "; 1\n7#|#@-$-.#|7#\n7#|#@ $ .#|7#\n",
        "Title: One\n7#\n#@-$-.#\n7#\n\n2.\n3(2#)#|#@-$-.#|\n7#\n",
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<SokobanLevels><Title>#1 &amp; #2</Title>\n'
        f'<LevelCollection><Level Id="1">{IN_XML}</Level><Level Id="2">{IN_XML}</Level>'
        "</LevelCollection></SokobanLevels>",
    ],
)
def test_run_length_and_xml_files_give_the_boards_of_plain_rows(tmp_path, text):
    (tmp_path / "plain").write_text("\n\n".join(["\n".join(CORRIDOR)] * 2))
    (tmp_path / "other").write_text(text)
    assert read_levels(tmp_path / "other") == read_levels(tmp_path / "plain")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n3(2#|#@$.#|5#", "line 2: a bracket is never closed"),
        ("999(999(999#))|#@$.#|5#", "too large"),
        ("<?xml version='1.0'?><SokobanLevels><L>###", "not valid XML"),
    ],
)
def test_a_broken_run_length_or_xml_file_is_named(tmp_path, text, message):
    (tmp_path / "levels").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_levels(tmp_path / "levels")


def test_a_very_large_room_loads(tmp_path):
    (tmp_path / "l").write_text("300#|#@$.295-#|297(#298-#|)300#")
    assert len(read_levels(tmp_path / "l")[0].floor) == 298**2
