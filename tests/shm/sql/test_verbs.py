"""A statement's verb is one of a fixed list, whatever stands before it."""

import random

import pytest

from forkmeter._native import MYSQL, POSTGRESQL, SQLITE, sql_verb
from tests.support.seeds import seeds


@pytest.mark.parametrize("dialect", [SQLITE, POSTGRESQL, MYSQL])
@pytest.mark.parametrize(
    ("text", "verb"),
    [
        ("select 1", "SELECT"),
        ("\n\t Insert into t values ('€', '😀')", "INSERT"),
        ("((SELECT 1) UNION (SELECT 2))", "SELECT"),
        ("VALUES(1)", "SELECT"),
        ("-- delete\n/* drop; */ /**/UPDATE t SET a = 1", "UPDATE"),
        ("WITH a AS (SELECT ')' FROM t), b(x) AS (SELECT (1)) DELETE FROM t", "DELETE"),
        (
            'WITH RECURSIVE merge AS (SELECT 1), "select" AS (SELECT 2), replace AS (SELECT 3) INSERT',
            "INSERT",
        ),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "SELECT"),
        ("WITH a AS (SELECT 1) (SELECT 2)", "SELECT"),
        ("START TRANSACTION", "BEGIN"),
        ("end", "COMMIT"),
        ("BEGIN; SET a = ';drop'; UPDATE t SET a = 1; COMMIT", "UPDATE"),
        ("BEGIN; SAVEPOINT a;", "BEGIN"),
        ("ROLLBACK TO a; SELECT 1", "ROLLBACK"),
        ("SET a = 1; ABORT; SELECT 1", "ROLLBACK"),
        ("selection", "_OTHER"),
        ("hunter2" * 99, "_OTHER"),
        ("/* never closed SELECT", "_OTHER"),
        ("'SELECT'", "_OTHER"),
        ("", None),
    ],
)
def test_the_verb_is_found(text, verb, dialect):
    assert [sql_verb(each, dialect) for each in (text, text.encode(), bytearray(text.encode()))] == [verb] * 3


@pytest.mark.parametrize(
    ("dialect", "text", "verb"),
    [
        (POSTGRESQL, "/* a /* b */ commit */ SELECT 1", "SELECT"),
        (SQLITE, "/* a /* b */ SELECT 1", "SELECT"),
        (MYSQL, "# commit\nSELECT 1", "SELECT"),
        (MYSQL, r"WITH a AS (SELECT 'x\') DELETE') UPDATE t", "UPDATE"),
        (MYSQL, "WITH `a(` AS (SELECT 1) UPDATE t", "UPDATE"),
        (SQLITE, "WITH [a(] AS (SELECT 1) UPDATE t", "UPDATE"),
        (
            POSTGRESQL,
            r"WITH a AS (SELECT 'x\', E'\') DELETE', $1, $q$) $$q DELETE$q$, $$($$) UPDATE t",
            "UPDATE",
        ),
        (POSTGRESQL, "SELECT set_config('TimeZone', $1, false)", "SET"),
        (POSTGRESQL, "SELECT set_config FROM t", "SELECT"),
        (POSTGRESQL, "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;", "UNLOCK"),
        (MYSQL, "SELECT RELEASE_LOCK('a')", "UNLOCK"),
        (SQLITE, "SELECT '\ud800'", "SELECT"),
        (SQLITE, 5, None),
    ],
)
def test_each_dialect_has_its_own_comments_and_quotes(dialect, text, verb):
    assert sql_verb(text, dialect) == verb


@pytest.mark.parametrize("seed", seeds(3))
def test_no_text_of_a_statement_comes_out(seed):
    rng = random.Random(seed)
    pieces = ["WITH ", "BEGIN", "SELECT ", "secret", "E", "/*", "*/", "--", *"();,'\"`[]$\\#\n\0 é😀"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(1, 12))) for _ in range(5000)]

    verbs = {sql_verb(text, dialect) for text in texts for dialect in (SQLITE, POSTGRESQL, MYSQL)}

    assert verbs == {"BEGIN", "SELECT", "_OTHER"}
