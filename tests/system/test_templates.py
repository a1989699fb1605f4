"""A value is quoted for its template's language unless the template says otherwise."""

import subprocess
import sys

import jinja2
import pytest
import yaml
from markdown_it import MarkdownIt

from skystack.system import templates

HOSTILE = "a'b\" $(echo run) `echo run` {{ 1 }} %i: #é\n- <b>@octocat</b> | \u2028"


@pytest.fixture
def render(tmp_path, monkeypatch):
    def render_text(name, text, **values):
        (tmp_path / name).write_text(text)
        templates._environment.cache_clear()
        return templates.render(name, **values)

    monkeypatch.setattr(templates, "PACKAGE", tmp_path)
    yield render_text
    templates._environment.cache_clear()


def test_a_shell_gets_a_value_as_one_word(render):
    script = render("a.sh.j2", "printf %s {{ value }}", value=HOSTILE)
    assert subprocess.check_output(["sh", "-c", script], text=True) == HOSTILE


@pytest.mark.parametrize("value", [HOSTILE, "on", "1.10", "", 3, False])
def test_yaml_reads_a_value_back_unchanged(render, value):
    assert yaml.safe_load(render("a.yml.j2", "key: {{ value }}\n", value=value)) == {"key": value}


def test_githubs_expressions_pass_through_in_a_template_and_are_refused_in_a_value(render):
    assert render("a.yml.j2", "a: ${{ vars.A }}\n") == "a: ${{ vars.A }}\n"
    with pytest.raises(ValueError, match="GitHub would evaluate"):
        render("a.yml.j2", "a: {{ value }}", value="${{ secrets.A }}")


def test_markdown_gets_a_value_as_one_code_span(render):
    html = MarkdownIt().renderInline(render("a.md.j2", "{{ value }}", value=HOSTILE))
    assert (html[:6], html[-7:], html.count("<"), "|" in html) == ("<code>", "</code>", 2, False)


@pytest.mark.parametrize("value", ["a b", "a'", "$A", "%i", "a\n", "", ";"])
@pytest.mark.parametrize(("name", "text"), [("a.service.j2", "{{ value }}"), ("a.yml.j2", "{{ value | plain }}")])
def test_a_unit_and_the_plain_filter_take_only_plain_words(render, name, text, value):
    with pytest.raises(ValueError, match="without quotes"):
        render(name, text, value=value)


def test_an_included_template_is_quoted_for_its_own_language(render):
    render("inner.yml.j2", "{{ value }}", value="")
    assert render("a.sh.j2", '{{ value }} {% include "inner.yml.j2" %}', value="a b") == "'a b' \"a b\""


def test_only_the_value_that_is_marked_stays_unquoted(render):
    text = "{{ own }} {{ other | verbatim }} {{ own ~ other }}"
    assert render("a.sh.j2", text, own=templates.Verbatim("$A"), other="$B") == "$A $B '$A$B'"


@pytest.mark.parametrize("text", ["{{ missing }}", "{% if missing %}{% endif %}", "{{ missing | verbatim }}"])
def test_a_missing_value_is_an_error(render, text):
    with pytest.raises(jinja2.UndefinedError, match="missing"):
        render("a.sh.j2", text)


@pytest.mark.parametrize("value", [None, ["$A"]])
def test_a_value_that_is_not_text_is_an_error(render, value):
    with pytest.raises(TypeError):
        render("a.sh.j2", "{{ value }}", value=value)


def test_importing_the_modules_that_render_does_not_load_jinja2():
    modules = "skystack.clouds.aws.boot_script, skystack.projects.workflows, skystack.review.plan_markdown"
    code = f"import sys, {modules}; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.engine
def test_status_a_dry_run_and_an_unchanged_relaunch_do_not_load_jinja2(user):
    user.task(run="true")
    user.launch()
    profile = {"PYTHONPROFILEIMPORTTIME": "1"}
    for done in user.sky("status", env=profile), user.launch("--dryrun", env=profile), user.launch(env=profile):
        assert ("skystack.clusters" in done.stderr, "jinja2" in done.stderr) == (True, False)
