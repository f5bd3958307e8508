import pytest

from analysis import cli
from tests.gateways import free_port, served

METHODS = {
    "finish_enough_tasks": "1 of 2",
    "finish_enough_non_dummy_tasks": "0 of 2",
    "finish_enough_episodes": "2 of 4",
    "any_client_agree_sync_weight": "agreed",
    "all_clients_agree_sync_weight": "agreed",
}


@pytest.mark.parametrize("method", METHODS)
def test_it_shows_the_batch_under_every_method_and_text_stays_text(tmp_path, capsys, method):
    with served(tmp_path, f"gateway.collection={method}") as gate:
        gate.play("[red]\x1b[2J", [0.5, 0.5], "first")
        claim = gate.claim("second")
        capsys.readouterr()
        assert cli.main(["watch", gate.url, "--once"]) == 0
    view = capsys.readouterr().out
    assert "ENGINE.ROLLING  step 0 of 50" in view and METHODS[method] in view and "\x1b" not in view
    assert all(
        part in view for part in ("first", "[red]\\x1b[2J", "+0.50", claim["episode_uuid"][:12])
    )


def test_it_shows_atropos_environments_and_asks_for_the_token(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("AGENT_TRAINER_TOKEN", token := "0123456789abcdef")
    with served(
        tmp_path, "experiment=atropos", headers={"Authorization": f"Bearer {token}"}
    ) as gate:
        gate.post("register-env", desired_name="sums")
        assert cli.main(["watch", gate.url, "--once"]) == 0
        monkeypatch.delenv("AGENT_TRAINER_TOKEN")
        assert cli.main(["watch", gate.url]) == 1
    seen = capsys.readouterr()
    assert "sums_0" in seen.out and "AGENT_TRAINER_TOKEN" in seen.err


def test_a_wrong_url_is_explained(capsys):
    assert cli.main(["watch", "127.0.0.1:8000"]) == 1
    assert cli.main(["watch", f"http://127.0.0.1:{free_port()}", "--once"]) == 1
    assert capsys.readouterr().err.count("error: ") == 2
