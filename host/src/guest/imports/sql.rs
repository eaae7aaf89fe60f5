//! The `sql` interface.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker, Resource};

use super::error::{ImportResult, convert_result, convert_to_trap};
use super::storage_access::StorageAccess;
use crate::guest::bindings::dormouse::class::sql::{self, Answer, Cursor};
use crate::guest::store::StoreData;
use crate::sql::Script;

struct SqlView<'a> {
    storage: StorageAccess<'a>,
}

impl HasData for SqlView<'static> {
    type Data<'a> = SqlView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    sql::add_to_linker::<_, SqlView<'static>>(linker, |data| SqlView {
        storage: StorageAccess::new(&mut data.storage, &data.context),
    })
}

impl sql::Host for SqlView<'_> {
    async fn run(
        &mut self,
        text: String,
        parameters: Vec<u8>,
        max_rows: u32,
    ) -> ImportResult<Answer> {
        let script = Script {
            text,
            parameters,
            max_rows,
        };
        let result = self.storage.get_or_trap()?.run_sql(script).await;
        convert_result(result.map(|output| Answer {
            columns: output.column_count,
            rows: output.rows,
            changed: output.changed_row_count,
            rest: output.cursor_id.map(Resource::new_own),
        }))
    }

    async fn size(&mut self) -> Result<u64> {
        let storage = self.storage.get_or_trap()?;
        storage
            .count_database_bytes()
            .await
            .map_err(convert_to_trap)
    }
}

impl sql::HostCursor for SqlView<'_> {
    async fn next(
        &mut self,
        cursor: Resource<Cursor>,
        max_rows: u32,
    ) -> ImportResult<(Vec<u8>, bool)> {
        let storage = self.storage.get_or_trap()?;
        let result = storage.fetch_sql_rows(cursor.rep(), max_rows).await;
        convert_result(result.map(|batch| (batch.rows, batch.has_more)))
    }

    fn drop(&mut self, cursor: Resource<Cursor>) -> Result<()> {
        self.storage.get_or_trap()?.close_sql_cursor(cursor.rep());
        Ok(())
    }
}
