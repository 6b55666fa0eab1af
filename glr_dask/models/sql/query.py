"""A query in steps, so that each value is written, and computed, once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sqlglot import Dialect, ErrorLevel, exp

from glr_dask.models.sql.syntax import Sql, all_of, constant, equal, number

MAX_BRANCHES = 1_000
"""The most values that a CASE looks through. More are a table, which is joined."""

_ROWS = "_glr_rows"
# These can leave the steps' columns out of a `SELECT *`. In others, the steps are a subquery.
_HIDES_COLUMNS = ("duckdb", "bigquery", "snowflake", "databricks", "clickhouse")


@dataclass(frozen=True, eq=False)
class _Value:
    """A named value, of the first `step` at which the values that it `needs` are there."""

    sql: Sql
    step: int
    needs: frozenset[str]
    join: exp.Join | None = None


class Query:
    def __init__(self, dialect: str) -> None:
        self.dialect = type(Dialect.get_or_raise(dialect)).__name__.lower()
        self._given_dialect = dialect
        self._values: dict[str, _Value] = {}
        self._tables: list[exp.CTE] = []
        self._outer_joins: list[exp.Join] = []
        self._hides_columns = self.dialect in _HIDES_COLUMNS

    def column(self, name: str) -> Sql:
        """One of the table's own columns."""
        return exp.column(exp.to_identifier(name, quoted=True), table=_ROWS)

    def named(self, sql: Sql) -> Sql:
        """A short piece that stands for a longer one."""
        if isinstance(sql, exp.Column | exp.Literal):
            return sql
        return self._add(sql, _names_in(sql))

    def _add(self, sql: Sql, needs: frozenset[str], join: exp.Join | None = None) -> Sql:
        name = f"_glr_{len(self._values)}"
        step = 1 + max((self._values[each].step for each in needs), default=0)
        self._values[name] = _Value(sql.copy(), step, needs, join)
        return exp.column(name)

    def look_up(
        self, keys: Sequence[Sql], known: Sequence[Sequence[object]], values: np.ndarray
    ) -> list[Sql]:
        """Each row of `values` at the place where the `keys` are as `known`; NULL if nowhere."""
        write = number if values.dtype.kind == "f" else constant
        places = [list(map(constant, place)) for place in zip(*known, strict=True)]
        rows = [list(map(write, row)) for row in values.tolist()]
        keys = [self._add(key, _names_in(key)) if _is_own(key) else self.named(key) for key in keys]
        if not places or not rows:
            return [exp.Null() for _ in rows]
        if len(places) > MAX_BRANCHES:
            return self._joined(keys, places, rows)
        return [self.named(_case(keys, places, row)) for row in rows]

    def _joined(self, keys: list[Sql], places: list[list[Sql]], rows: list[list[Sql]]) -> list[Sql]:
        table = f"_glr_table_{len(self._tables)}"
        key_names = [f"_glr_key_{i}" for i in range(len(keys))]
        names = [f"_glr_value_{i}" for i in range(len(rows))]
        lines = [exp.Tuple(expressions=[*p, *v]) for p, *v in zip(places, *rows, strict=True)]
        # SQLite gives the columns of VALUES these names, and lets nobody choose others.
        given = [f"column{i + 1}" for i in range(len(keys) + len(rows))]
        alias = exp.TableAlias(
            this=exp.to_identifier("_glr_lines"), columns=list(map(exp.to_identifier, given))
        )
        body = exp.select(*map(exp.alias_, given, [*key_names, *names]))
        body.from_(exp.Values(expressions=lines, alias=alias), copy=False)
        self._tables.append(_common_table(table, body))
        # Within a subquery, the table would be searched anew for each row. So it is joined outside.
        keys = keys if self._hides_columns else list(map(self._subquery, keys))
        if self.dialect == "sqlite":  # It builds no index for a key that has a declared type.
            keys = [exp.Coalesce(this=key, expressions=[exp.Null()]) for key in keys]
        match = all_of(
            [equal(key, exp.column(n, table)) for key, n in zip(keys, key_names, strict=True)]
        )
        join = exp.Join(this=exp.table_(table), side="LEFT", on=match)
        columns: list[Sql] = [exp.column(name, table) for name in names]
        if self._hides_columns:
            return [self._add(column, _names_in(match), join) for column in columns]
        self._outer_joins.append(join)
        return columns

    def text(self, table: Sequence[str], outputs: Mapping[str, Sql]) -> str:
        """The query of the table's columns, and the `outputs` under their names."""
        *above, last = (exp.to_identifier(part, quoted=True) for part in table)
        rows = exp.Table(this=last, **dict(zip(("db", "catalog"), above[::-1], strict=False)))
        own = _everything(_ROWS)
        if self._hides_columns:
            used = self._needed(outputs.values())
            steps = self._steps(used, rows)
            tables = [*self._tables, *steps]
            rows = exp.table_(steps[-1].alias) if steps else rows
            own = exp.Star(**{_EXCEPT: list(map(exp.column, used))})
        else:
            tables = self._tables
            outputs = {name: self._subquery(sql) for name, sql in outputs.items()}
        names = [name.replace("\0", r"\x00") for name in outputs]  # No statement may hold one.
        if self.dialect == "duckdb":  # It alone can leave out a column that may not be there.
            own = _all_but([*used, *names])
        pairs = zip(outputs.values(), names, strict=True)
        columns = [exp.alias_(sql, name, quoted=True, copy=False) for sql, name in pairs]
        query = exp.Select(expressions=[own, *columns]).from_(_aliased(rows, _ROWS), copy=False)
        query.set("joins", self._outer_joins)
        # To indent, SQLGlot hides line breaks behind a word that a name or level may hold too.
        texts = (node.name for each in (query, *tables) for node in each.walk())
        pretty = not self._tables and not any("__SQLGLOT__" in text for text in texts)
        return _with(tables, query).sql(
            self._given_dialect, copy=False, pretty=pretty, unsupported_level=ErrorLevel.IGNORE
        )

    def _needed(self, pieces: Iterable[Sql]) -> list[str]:
        needed = {name for piece in pieces for name in _names_in(piece)}
        for name, value in reversed(self._values.items()):
            if name in needed:
                needed |= value.needs
        return [name for name in self._values if name in needed]

    def _steps(self, names: list[str], rows: exp.Table | None) -> list[exp.CTE]:
        """Each adds columns to the one before. With no `rows`, they are of an outer row."""
        steps: list[exp.CTE] = []
        alias = "_glr_before" if rows is None else _ROWS
        for step in sorted({self._values[name].step for name in names}):
            values = {name: self._values[name] for name in names if self._values[name].step == step}
            select = exp.Select(expressions=[exp.alias_(v.sql, n) for n, v in values.items()])
            if source := exp.table_(steps[-1].alias) if steps else rows:
                select.set("expressions", [_everything(alias), *select.expressions])
                select.from_(_aliased(source, alias), copy=False)
                joins = dict.fromkeys(value.join for value in values.values() if value.join)
                select.set("joins", [join.copy() for join in joins])
            if rows is None:  # Or the engine would merge the steps, and repeat their work.
                select.limit(1, copy=False)
            steps.append(_common_table(f"_glr_step_{step}", select))
        return steps

    def _subquery(self, sql: Sql) -> Sql:
        steps = self._steps(self._needed([sql]), None)
        if not steps:
            return sql
        if self.dialect == "sqlite":  # Its parser cannot nest deeply.
            return exp.Subquery(this=_with(steps, exp.select(sql).from_(steps[-1].alias)))
        inner = steps[0].this
        for step in steps[1:]:
            inner = step.this.from_(inner.subquery("_glr_before", copy=False), copy=False)
        return exp.Subquery(this=exp.select(sql).from_(inner.subquery("_glr_last"), copy=False))


_EXCEPT = next(key for key in exp.Star.arg_types if key.startswith("except"))


def _everything(table: str) -> Sql:
    return exp.Column(this=exp.Star(), table=exp.to_identifier(table))


def _all_but(names: Sequence[str]) -> Sql:
    name = exp.to_identifier("_glr_name")
    hidden = [exp.Lower(this=constant(each)) for each in names]
    is_kept = exp.not_(exp.In(this=exp.Lower(this=name.copy()), expressions=hidden))
    return exp.Columns(this=exp.Lambda(this=is_kept, expressions=[name], colon=True))


def _is_own(sql: Sql) -> bool:
    return isinstance(sql, exp.Column) and sql.table == _ROWS


def _names_in(sql: Sql) -> frozenset[str]:
    return frozenset(column.name for column in sql.find_all(exp.Column) if not column.table)


def _case(keys: list[Sql], places: list[list[Sql]], row: list[Sql]) -> Sql:
    if len(keys) == 1:
        subject, tests = keys[0].copy(), [place[0].copy() for place in places]
    else:
        subject, tests = None, [all_of(list(map(equal, keys, place))) for place in places]
    branches = [exp.If(this=test, true=value) for test, value in zip(tests, row, strict=True)]
    return exp.Case(this=subject, ifs=branches)


def _aliased(table: exp.Table, alias: str) -> Sql:
    return exp.alias_(table, alias, table=True)


def _common_table(name: str, body: Sql) -> exp.CTE:
    return exp.CTE(this=body, alias=exp.TableAlias(this=exp.to_identifier(name)))


def _with(tables: Sequence[exp.CTE], query: exp.Select) -> exp.Select:
    for table in tables:
        query.with_(table.args["alias"], as_=table.this, copy=False)
    return query
