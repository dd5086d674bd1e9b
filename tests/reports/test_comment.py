"""The pull request comment, against a server on loopback that answers as GitHub's REST API does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests import runner
from tests.reports.examples import HUGE, REPORTS, blocked
from tests.scratch import EXAMPLE, swapped_copy
from tokcompat.cli import comment, main
from tokcompat.core import limits

TOKEN = "token-for-the-test"
BOT = {"type": "Bot", "login": "github-actions[bot]"}
PERSON = {"type": "User", "login": "someone"}
ISSUES = "/repos/org/models/issues"


class Api(BaseHTTPRequestHandler):
    def answer(self):
        state, url = self.server, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        state.requests.append((self.command, url.path, self.headers["Authorization"]))
        if state.refusal and self.command in state.refused_methods:
            return self.reply(*state.refusal)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {})
        if len(sent.get("body", "")) > 65_536:
            return self.reply(422, {})
        if (self.command, url.path) == ("GET", f"{ISSUES}/7/comments"):
            size, page = (int(parse_qs(url.query)[name][0]) for name in ("per_page", "page"))
            more = {"Link": f'<{url.path}?page={page + 1}>; rel="next"'} if page * size < len(state.comments) else {}
            return self.reply(200, state.comments[(page - 1) * size : page * size], more)
        if (self.command, url.path) == ("POST", f"{ISSUES}/7/comments"):
            state.comments.append({"id": len(state.comments), "user": state.user, **sent})
            return self.reply(201, state.comments[-1])
        if self.command == "PATCH" and url.path.startswith(f"{ISSUES}/comments/"):
            state.comments[int(url.path.rpartition("/")[2])].update(sent)
            return self.reply(200, {})
        return self.reply(200, state.user) if url.path == "/user" and state.user != BOT else self.reply(403, {})

    do_GET = do_POST = do_PATCH = answer

    def reply(self, status, data, headers=()):
        if self.command in self.server.lost_answers:
            self.server.lost_answers.remove(self.command)
            status, data = 502, {}
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FIRST_RETRY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.comments, server.requests, server.user = [], [], BOT
        server.lost_answers = []
        server.refusal, server.refused_methods = None, ("GET", "POST")
        server.env = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_JOB": "tokenizers",
            "GITHUB_REPOSITORY": "org/models",
            "GITHUB_TOKEN": TOKEN,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("user", [BOT, PERSON])
def test_the_comment_is_found_on_a_later_page_and_updated_in_place(api, user):
    api.user = user
    api.comments += [{"id": number, "user": PERSON, "body": "Looks fine."} for number in range(230)]
    assert comment.keep(REPORTS["blocked"], api.env) is None
    assert "Blocked" in api.comments[230]["body"]
    assert comment.keep(REPORTS["pass"], api.env) is None
    assert len(api.comments) == 231
    assert "Passed" in api.comments[230]["body"]


def test_a_plain_pass_starts_no_comment(api):
    assert comment.keep(REPORTS["pass"], api.env) is None
    assert not api.comments


def test_each_job_has_its_own_comment(api):
    for job in ("one", "two", "one"):
        comment.keep(REPORTS["blocked"], {**api.env, "GITHUB_JOB": job})
    assert len(api.comments) == 2


def test_a_bad_gateway_is_retried_without_a_second_comment(api):
    api.lost_answers = ["GET", "POST"]
    assert comment.keep(REPORTS["blocked"], api.env) is None
    assert (len(api.comments), api.lost_answers) == (1, [])


def test_each_leg_of_a_matrix_has_its_own_comment(api, tmp_path, monkeypatch):
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {**api.env, "GITHUB_WORKSPACE": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    legs = [("a", "null", "1" * 40), ("b", "null", "1" * 40), ("a", '{"os": "x"}', "1" * 40), ("a", "null", "2" * 40)]
    for folder, matrix, commit in legs:
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setenv("TOKCOMPAT_COMMENT_KEY", matrix)
        assert main(["diff", f"no/{commit}", "such", "--format", "github", "--comment"]) == 2
    assert len(api.comments) == 3


def test_another_authors_copy_of_the_marker_is_left_alone(api):
    comment.keep(REPORTS["blocked"], api.env)
    api.comments[0]["user"] = PERSON
    comment.keep(REPORTS["mixed"], api.env)
    assert ["Could not check" in each["body"] for each in api.comments] == [False, True]


def test_a_huge_report_fits(api):
    assert comment.keep(blocked(*HUGE), api.env) is None
    assert "Left out to fit" in api.comments[0]["body"]


def test_a_push_has_nowhere_to_comment(api, tmp_path):
    (tmp_path / "event.json").write_text('{"before": "3f2a9c1"}')
    assert comment.keep(REPORTS["blocked"], api.env) is None
    assert not api.requests


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((403, {"message": TOKEN}), "pull-requests: write"),
        ((403, {}, {"X-RateLimit-Remaining": "0"}), "rate limit"),
        ((502, {}), "try again"),
        ((200, {"not": "a list"}), "no usable answer"),
    ],
)
def test_a_refusal_is_explained_without_the_token(api, refusal, advice):
    api.refusal = refusal
    problem = comment.keep(REPORTS["blocked"], api.env)
    assert advice in problem
    assert TOKEN not in problem


def test_the_token_does_not_follow_a_redirect(api):
    api.refusal = (302, {}, {"Location": "/elsewhere"})
    assert comment.keep(REPORTS["blocked"], api.env)
    assert {token for _, path, token in api.requests if path == "/elsewhere"} == {None}


def test_on_a_fork_it_warns_and_the_verdict_stands(api, tmp_path, monkeypatch, capsys):
    swapped = [str(EXAMPLE), str(swapped_copy(tmp_path / "new"))]
    api.refusal, api.refused_methods = (403, {}), ("POST",)
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in api.env.items():
        monkeypatch.setenv(name, value)
    assert main(["diff", *swapped, "--format", "github", "--comment", "--allow", "incompatible"]) == 0
    log = "".join(capsys.readouterr())
    assert "pull-requests: write" in runner.commands(log)[-1].message
    assert TOKEN not in log
