"""The SQLite file behind a local MLflow store: creating it atomically, checking it, and following a move."""

import os
import sqlite3
import uuid
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient

from ftn_platform import storage
from ftn_platform.errors import DamagedError, UserError
from ftn_platform.scratch import is_writable

_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_FILLED_BY_MIGRATIONS = ("alembic_version", "workspaces")
_LOCK_SECONDS = 60


class Database:
    """MLflow's database at `path`. A workspace keeps the runs' files beside it, in `artifacts/`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.artifacts_uri = path.with_name("artifacts").as_uri()
        self._recorded_uri = path.with_name("artifacts.uri")

    def is_writable(self) -> bool:
        """SQLite also writes a journal, beside the file."""
        return is_writable(self.path) and is_writable(self.path.parent)

    def is_created(self) -> bool:
        """False if the file is missing, or holds nothing but an interrupted migration. Raises if it is truncated."""
        if not self.path.exists():
            return False
        with self._transaction() as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            # SQLite notices missing pages, but reads a partial page as zeros and an empty file as a new database.
            size, (page,) = self.path.stat().st_size, connection.execute("PRAGMA page_size").fetchone()
            if size % page or (not tables and self.path.with_name("artifacts").exists()):
                raise self._damaged()
            # MLflow adds its default experiment after the last migration. Any other row is someone's data.
            names = (name.replace('"', '""') for name in tables.difference(_FILLED_BY_MIGRATIONS))
            return any(connection.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone() for name in names)

    def create(self) -> None:
        """Migrates in memory and writes the file in one step, as MLflow cannot resume an interrupted migration."""
        memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
        warnings.filterwarnings("ignore", "Selection of the SingletonThreadPool")  # Its successor works as well.
        with closing(sqlite3.connect(memory, uri=True)) as connection:
            MlflowClient(f"sqlite:///{memory}&uri=true")
            content = connection.serialize()
        for suffix in ("-journal", "-wal", "-shm"):  # SQLite would apply an earlier file's journal to this one.
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        storage.write_atomically(storage.locate(self.path), content)

    def check_pages(self) -> None:
        """Reads the whole file, so that training does not start on a database that fails hours later."""
        with self._transaction() as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self._damaged()

    def update_addresses(self) -> None:
        """Points the artifacts' addresses, which MLflow stores as absolute, at where the workspace now is."""
        before, here = self._recorded(), self.artifacts_uri
        if before == here:
            return
        if before:
            with self._transaction("IMMEDIATE") as connection:
                for table, column in _ADDRESS_COLUMNS:
                    update = f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1)"
                    connection.execute(
                        f"{update} WHERE instr({column} || '/', :before || '/') = 1", {"before": before, "here": here}
                    )
        storage.write_atomically(storage.locate(self._recorded_uri), here.encode())

    def current_address(self, stored: str) -> str:
        """Where an artifact is now, for a moved workspace that cannot be updated because it is read-only."""
        before = self._recorded()
        return (
            self.artifacts_uri + stored.removeprefix(before) if before and stored.startswith(f"{before}/") else stored
        )

    def read_only(self) -> UserError:
        return UserError(
            f"{self.path} is read-only, and this command must write to it. "
            "Make it and its folder writable, or copy the folder and set FTN_HOME to the copy."
        )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns SQLite's errors for a damaged or read-only file into messages, however MLflow has wrapped them."""
        try:
            yield
        except Exception as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, sqlite3.Error | UserError):
                cause = cause.__cause__ or cause.__context__
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged() from None
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                if not os.access(self.path, os.R_OK):
                    raise UserError(f"{self.path} cannot be read. Check its permissions.") from None
                if not self.is_writable():
                    raise self.read_only() from None
            raise

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with self.explaining(), closing(sqlite3.connect(self.path, _LOCK_SECONDS)) as connection, connection:
            connection.execute(f"BEGIN {kind}")
            yield connection

    def _recorded(self) -> str:
        return self._recorded_uri.read_text() if self._recorded_uri.exists() else ""

    def _damaged(self) -> DamagedError:
        return DamagedError(
            f"{self.path} is damaged. Restore it from a copy, or move it away and run your `ftn sweep` and `ftn train` "
            "commands again. They register the finished models without training, but with new version numbers, "
            "and without the loss curves and promotions."
        )
