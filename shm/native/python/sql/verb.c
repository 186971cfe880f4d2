/* Find a statement's verb. Mostly that takes its first word alone, so there is no cache to keep any text alive. */
#include "python/sql/verb.h"

#include <string.h>

enum role {
    PLAIN,
    QUERY,   /* may follow common table expressions */
    TIDYING, /* keeps a transaction, a session or a cursor in order, and so must never be refused */
};

/* The commonest come first. */
static struct verb {
    const char *word;
    enum role role;
    const char *code; /* if it is not the word */
    PyObject *name;
} verbs[] = {
    {"SELECT", QUERY}, {"ROLLBACK", TIDYING}, {"_OTHER"}, {"SET", TIDYING}, {"UNLOCK", TIDYING},
    {"INSERT", QUERY}, {"UPDATE", QUERY}, {"DELETE", QUERY}, {"BEGIN", TIDYING}, {"COMMIT", TIDYING},
    {"SAVEPOINT", TIDYING}, {"RELEASE", TIDYING}, {"REPLACE", QUERY}, {"MERGE", QUERY},
    {"VALUES", QUERY, "SELECT"}, {"TABLE", QUERY, "SELECT"},
    {"START", TIDYING, "BEGIN"}, {"END", TIDYING, "COMMIT"}, {"ABORT", TIDYING, "ROLLBACK"},
    {"CLOSE", TIDYING}, {"DEALLOCATE", TIDYING}, {"DISCARD", TIDYING}, {"FETCH", TIDYING}, {"MOVE", TIDYING},
    {"PRAGMA", TIDYING}, {"PREPARE", TIDYING}, {"RESET", TIDYING}, {"UNLISTEN", TIDYING}, {"USE", TIDYING},
    {"XA", TIDYING},
    {"ALTER"}, {"ANALYZE"}, {"ATTACH"}, {"CALL"}, {"COPY"}, {"CREATE"}, {"DECLARE"}, {"DESCRIBE"}, {"DETACH"},
    {"DO"}, {"DROP"}, {"EXECUTE"}, {"EXPLAIN"}, {"GRANT"}, {"LISTEN"}, {"LOAD"}, {"LOCK"}, {"NOTIFY"},
    {"REFRESH"}, {"REINDEX"}, {"REVOKE"}, {"SHOW"}, {"TRUNCATE"}, {"VACUUM"},
};
enum { SELECT, ROLLBACK, OTHER, SET, UNLOCK }; /* their positions */

/* Statements that are spelled as a SELECT of one of these functions. */
static const struct {
    const char *word;
    int verb;
} functions[] = {
    {"SET_CONFIG", SET},      {"PG_ADVISORY_UNLOCK", UNLOCK}, {"PG_ADVISORY_UNLOCK_ALL", UNLOCK},
    {"RELEASE_LOCK", UNLOCK}, {"RELEASE_ALL_LOCKS", UNLOCK},  {"PG_ADVISORY_UNLOCK_SHARED", UNLOCK},
};

/* ---- Tokens ---- */

enum { END = -1, WORD = -2, QUOTED = -3 }; /* any other token is its one character */

struct scan {
    const void *data;
    int kind;
    Py_ssize_t at, length;
    enum fm_dialect dialect;
    char word[32]; /* the latest, in capitals. One that fills it is longer than any that we know */
};

static inline Py_UCS4 char_at(const struct scan *scan, Py_ssize_t at)
{
    return at < scan->length ? PyUnicode_READ(scan->kind, scan->data, at) : 0;
}

static inline bool is_letter(Py_UCS4 c) { return (c | 32) - 'a' < 26 || c - '0' < 10 || c == '_' || c > 127; }

/* These three start just after the opening character. */
static void skip_comment(struct scan *scan)
{
    scan->at++;
    for (Py_ssize_t depth = 1; depth && scan->at < scan->length; scan->at++) {
        Py_UCS4 c = char_at(scan, scan->at), next = char_at(scan, scan->at + 1);
        int step = c == '*' && next == '/' ? -1 : c == '/' && next == '*' && scan->dialect == FM_POSTGRESQL;
        depth += step;
        scan->at += step != 0;
    }
}

static void skip_past(struct scan *scan, Py_UCS4 closing, bool has_escapes)
{
    for (Py_UCS4 c; scan->at < scan->length && (c = char_at(scan, scan->at++)) != closing;)
        scan->at += has_escapes && c == '\\';
}

/* PostgreSQL's $tag$ ... $tag$. A parameter, such as $1, has no second dollar. */
static void skip_dollar_quote(struct scan *scan)
{
    Py_ssize_t tag = scan->at - 1, end = scan->at;
    while (is_letter(char_at(scan, end)))
        end++;
    if (char_at(scan, end++) != '$')
        return;
    Py_ssize_t matched = 0;
    for (scan->at = end; scan->at < scan->length && matched < end - tag; scan->at++) {
        Py_UCS4 c = char_at(scan, scan->at);
        matched = c == char_at(scan, tag + matched) ? matched + 1 : c == '$';
    }
}

static int next_token(struct scan *scan)
{
    bool is_mysql = scan->dialect == FM_MYSQL, is_postgresql = scan->dialect == FM_POSTGRESQL;
    while (scan->at < scan->length) {
        Py_UCS4 c = char_at(scan, scan->at++);
        if (c <= ' ' || c == 0xFEFF)
            continue;
        if (is_letter(c)) {
            size_t length = 0;
            for (; is_letter(c) || c == '$'; c = char_at(scan, scan->at++))
                if (length < sizeof scan->word - 1)
                    scan->word[length++] = c > 127 ? '?' : (char)(c - 'a' < 26 ? c - 32 : c);
            scan->word[length] = 0;
            if (c == '\'' && is_postgresql && !strcmp(scan->word, "E"))
                return skip_past(scan, c, true), QUOTED;
            return scan->at--, WORD;
        }
        if ((c == '-' && char_at(scan, scan->at) == '-') || (c == '#' && is_mysql))
            skip_past(scan, '\n', false);
        else if (c == '/' && char_at(scan, scan->at) == '*')
            skip_comment(scan);
        else if (c == '\'' || c == '"' || (c == '`' && !is_postgresql))
            return skip_past(scan, c, is_mysql && c != '`'), QUOTED;
        else if (c == '[' && scan->dialect == FM_SQLITE)
            return skip_past(scan, ']', false), QUOTED;
        else if (c == '$' && is_postgresql)
            return skip_dollar_quote(scan), QUOTED;
        else
            return (int)c;
    }
    return END;
}

/* ---- Statements ---- */

static inline bool is_word(const struct scan *scan, const char *word)
{
    return scan->word[0] == word[0] && !strcmp(scan->word, word);
}

static const struct verb *look_up(const struct scan *scan)
{
    for (size_t i = 0; i < Py_ARRAY_LENGTH(verbs); i++)
        if (is_word(scan, verbs[i].word))
            return &verbs[i];
    return &verbs[OTHER];
}

/* The first verb outside all parentheses that is not the name of a table expression. */
static const struct verb *after_with(struct scan *scan)
{
    Py_ssize_t depth = 0;
    bool is_name = true;
    for (int token; (token = next_token(scan)) != END && token != ';';) {
        depth += (token == '(') - (token == ')');
        if (token == WORD && !depth && !is_name && look_up(scan)->role == QUERY)
            return look_up(scan);
        is_name = token == ',' || (token == WORD && is_word(scan, "RECURSIVE"));
    }
    return &verbs[SELECT]; /* only that can be in parentheses itself */
}

static const struct verb *after_select(struct scan *scan)
{
    if (scan->dialect != FM_SQLITE && next_token(scan) == WORD)
        for (size_t i = 0; i < Py_ARRAY_LENGTH(functions); i++)
            if (is_word(scan, functions[i].word) && next_token(scan) == '(')
                return &verbs[functions[i].verb];
    return &verbs[SELECT];
}

/* NULL at the end of the text. */
static const struct verb *next_verb(struct scan *scan)
{
    int token;
    while ((token = next_token(scan)) == '(' || token == ';')
        ;
    if (token != WORD)
        return token == END ? NULL : &verbs[OTHER];
    const struct verb *verb = is_word(scan, "WITH") ? after_with(scan) : look_up(scan);
    return verb == &verbs[SELECT] && is_word(scan, "SELECT") ? after_select(scan) : verb;
}

/* Of several statements, the first that does work, so that a leading BEGIN does not take it past the rules.
 * A rollback before that must get through, and so names them all. */
static const struct verb *verb_of_all(struct scan *scan)
{
    const struct verb *first = next_verb(scan), *verb = first;
    while (verb && verb->role == TIDYING && verb->name != verbs[ROLLBACK].name) {
        for (int token = 0; token != END && token != ';';)
            token = next_token(scan);
        verb = next_verb(scan);
    }
    return verb ? verb : first;
}

PyObject *fm_verb_of(PyObject *statement, enum fm_dialect dialect)
{
    struct scan scan = {.kind = PyUnicode_1BYTE_KIND, .dialect = dialect};
    if (PyUnicode_Check(statement)) {
        scan.data = PyUnicode_DATA(statement);
        scan.kind = PyUnicode_KIND(statement);
        scan.length = PyUnicode_GET_LENGTH(statement);
    } else if (PyBytes_Check(statement)) {
        scan.data = PyBytes_AS_STRING(statement);
        scan.length = PyBytes_GET_SIZE(statement);
    } else if (PyByteArray_Check(statement)) {
        scan.data = PyByteArray_AS_STRING(statement);
        scan.length = PyByteArray_GET_SIZE(statement);
    }
    if (!scan.length)
        return Py_None;
    const struct verb *verb = verb_of_all(&scan);
    return (verb ? verb : &verbs[OTHER])->name;
}

static PyObject *sql_verb(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyLong_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a statement and a dialect");
    long dialect = PyLong_AsLong(args[1]);
    return dialect == -1 && PyErr_Occurred() ? NULL : Py_NewRef(fm_verb_of(args[0], (enum fm_dialect)dialect));
}

static PyObject *tidying_verbs(PyObject *module, PyObject *unused)
{
    PyObject *names = PyFrozenSet_New(NULL);
    for (size_t i = 0; names && i < Py_ARRAY_LENGTH(verbs); i++)
        if (verbs[i].role == TIDYING && PySet_Add(names, verbs[i].name))
            Py_CLEAR(names);
    return names;
}

PyMethodDef fm_verb_functions[] = {
    {"sql_verb", FM_METHOD(sql_verb), METH_FASTCALL, NULL},
    {"tidying_verbs", tidying_verbs, METH_NOARGS, NULL},
    {0},
};

int fm_verb_init(void)
{
    for (struct verb *verb = verbs; verb < verbs + Py_ARRAY_LENGTH(verbs); verb++)
        if (!(verb->name = PyUnicode_InternFromString(verb->code ? verb->code : verb->word)))
            return -1;
    return 0;
}
