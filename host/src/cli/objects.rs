//! `dormouse objects`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hyper::Method;
use serde_json::value::RawValue;

use super::admin_request::AdminRequest;
use super::arguments::read_argument_or_stdin;
use super::client::Client;
use super::download::Download;
use super::host_options::HostOptions;
use super::import::ImportCommand;
use super::listing::{FormatOptions, format_optional, format_size, format_time};
use super::migrate::MigrateCommand;
use super::object_options::ObjectOptions;
use super::output::print_json;
use super::sql::SqlCommand;
use crate::api::{EvictOptions, KeyOptions, KeySummary, ListedObject, ObjectSummary, PageQuery};
use crate::common::body::Body;
use crate::common::printable::Printable;

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: i64 = 10_000;

#[derive(clap::Subcommand)]
pub enum ObjectsCommand {
    /// List a page of the objects that have data, without waking them
    #[command(after_help = "Example:\n  dormouse objects list ChatRoom --prefix team-")]
    List {
        #[command(flatten)]
        host_options: HostOptions,
        /// The objects' class
        class: String,
        #[command(flatten)]
        page_options: PageOptions,
    },
    /// Show an object's size, schema version, alarms and sockets, as JSON
    #[command(after_help = "Example:\n  dormouse objects show ChatRoom lobby")]
    Show {
        #[command(flatten)]
        object: ObjectOptions,
        /// Print the JSON on one line
        #[arg(long)]
        json: bool,
    },
    /// List a page of an object's keys, with their values
    #[command(after_help = "Example:\n  dormouse objects keys ChatRoom lobby --prefix mem")]
    Keys {
        #[command(flatten)]
        object: ObjectOptions,
        #[command(flatten)]
        page_options: PageOptions,
    },
    /// Print the value of a key, as JSON
    #[command(after_help = "Example:\n  dormouse objects get ChatRoom lobby members")]
    Get {
        #[command(flatten)]
        object: ObjectOptions,
        /// The key
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
    /// Store a value under a key
    #[command(after_help = "Example:\n  dormouse objects put ChatRoom lobby members '[\"alice\"]'")]
    Put {
        #[command(flatten)]
        object: ObjectOptions,
        /// The key
        #[arg(allow_negative_numbers = true)]
        key: String,
        /// The value as JSON, or - to read it from standard input. A string needs quotes: '"alice"'
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Drain an object and discard its instance. Its data and sockets are kept
    #[command(after_help = "Example:\n  dormouse objects evict ChatRoom lobby")]
    Evict {
        #[command(flatten)]
        object: ObjectOptions,
        /// Interrupt the calls in flight
        #[arg(long)]
        now: bool,
    },
    /// Delete one key, or all of an object's data
    #[command(after_help = "Example:\n  dormouse objects delete ChatRoom lobby --yes")]
    Delete {
        #[command(flatten)]
        object: ObjectOptions,
        /// Delete only this key
        #[arg(long)]
        key: Option<String>,
        /// Confirm the deletion of the object's keys, tables, alarm and schedules
        #[arg(long)]
        yes: bool,
    },
    /// Apply the pending migration steps to every object of a class
    #[command(after_help = "Example:\n  dormouse objects migrate Notebook --dry-run")]
    Migrate(MigrateCommand),
    /// Write an object's tables, keys and alarm to a SQLite file
    #[command(after_help = "Example:\n  dormouse objects export Notebook acme acme.db")]
    Export {
        #[command(flatten)]
        object: ObjectOptions,
        /// The output file
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        overwrite: bool,
    },
    /// Load an object's data from an export, any SQLite database, or a SQL dump
    #[command(
        after_help = "Example:\n  dormouse objects import Notebook acme old.db --schema-version 1"
    )]
    Import(ImportCommand),
    /// Run SQL on an object's database
    #[command(after_help = "Example:\n  dormouse objects sql Notebook acme 'SELECT * FROM notes'")]
    Sql(SqlCommand),
}

#[derive(clap::Args)]
pub struct PageOptions {
    /// List only the entries that start with this prefix
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    prefix: String,

    /// Start after this entry, such as the last entry of the previous page
    #[arg(long, allow_hyphen_values = true)]
    after: Option<String>,

    /// The maximum number of entries
    #[arg(
        long,
        value_name = "N",
        default_value_t = DEFAULT_PAGE_SIZE,
        value_parser = clap::value_parser!(u32).range(1..=MAX_PAGE_SIZE)
    )]
    limit: u32,

    #[command(flatten)]
    format_options: FormatOptions,
}

impl ObjectsCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List {
                host_options,
                class,
                page_options,
            } => list_objects(&host_options, &class, &page_options).await,
            Self::Show { object, json } => show_object(&object, json).await,
            Self::Keys {
                object,
                page_options,
            } => list_keys(&object, &page_options).await,
            Self::Get { object, key } => get_key(&object, key).await,
            Self::Put { object, key, value } => put_key(&object, key, value).await,
            Self::Evict { object, now } => evict_object(&object, EvictOptions { now }).await,
            Self::Delete { object, key, yes } => match key {
                Some(key) => delete_key(&object, key).await,
                None => delete_object(&object, yes).await,
            },
            Self::Migrate(command) => command.run().await,
            Self::Export {
                object,
                file,
                overwrite,
            } => export_object(&object, &file, overwrite).await,
            Self::Import(command) => command.run().await,
            Self::Sql(command) => command.run().await,
        }
    }
}

impl PageOptions {
    fn to_query(&self) -> PageQuery {
        PageQuery {
            prefix: self.prefix.clone(),
            after: self.after.clone(),
            limit: Some(self.limit),
        }
    }

    fn print_next_page_note(&self, entry_count: usize, last_entry: Option<&str>) {
        if let Some(last_entry) = last_entry
            && entry_count == self.limit as usize
        {
            eprintln!("note: there may be more entries; continue with --after {last_entry:?}");
        }
    }
}

async fn list_objects(
    host_options: &HostOptions,
    class_name: &str,
    page_options: &PageOptions,
) -> Result<()> {
    let request = AdminRequest::get(["objects", class_name]).with_query(page_options.to_query());
    let objects: Vec<ListedObject> = host_options
        .run_with_class(class_name, async |client| {
            client.request_json(request).await
        })
        .await?;
    let headings = ["name", "size", "schema version", "next alarm", "state"];
    page_options
        .format_options
        .print_list(&objects, headings, |object| {
            let state = if object.awake { "awake" } else { "asleep" };
            [
                object.name.clone(),
                format_size(object.bytes),
                format_optional(object.schema_version),
                format_optional(object.next_alarm.map(format_time)),
                state.into(),
            ]
        })?;
    page_options.print_next_page_note(objects.len(), objects.last().map(|object| &*object.name));
    Ok(())
}

async fn show_object(object: &ObjectOptions, is_compact: bool) -> Result<()> {
    let request = object.create_request(Method::GET, "show");
    let summary: ObjectSummary = object.request_json(request).await?;
    if !summary.has_data {
        print_no_data_note(object);
    }
    let json = if is_compact {
        serde_json::to_string(&summary)?
    } else {
        serde_json::to_string_pretty(&summary)?
    };
    print_json(&json)
}

async fn list_keys(object: &ObjectOptions, page_options: &PageOptions) -> Result<()> {
    let request = object
        .create_request(Method::GET, "keys")
        .with_query(page_options.to_query());
    let fetch_entries = async |client: &Client| {
        let entries: Vec<KeySummary> = client.request_json(request).await?;
        if entries.is_empty() && !has_data(client, object).await? {
            print_no_data_note(object);
        }
        Ok(entries)
    };
    let entries = object.run_with_client(fetch_entries).await?;
    let headings = ["key", "size", "value"];
    page_options
        .format_options
        .print_list(&entries, headings, |entry| {
            let value = entry
                .value
                .as_deref()
                .map_or("(see `objects get`)", RawValue::get);
            [entry.key.clone(), format_size(entry.bytes), value.into()]
        })?;
    page_options.print_next_page_note(entries.len(), entries.last().map(|entry| &*entry.key));
    Ok(())
}

async fn get_key(object: &ObjectOptions, key: String) -> Result<()> {
    let request = object
        .create_request(Method::GET, "key")
        .with_query(KeyOptions { key });
    let value: Box<RawValue> = object.request_json(request).await?;
    print_json(value.get())
}

async fn put_key(object: &ObjectOptions, key: String, value: String) -> Result<()> {
    let request = object
        .create_request(Method::PUT, "key")
        .with_query(KeyOptions { key })
        .with_body(Body::Buffered(read_argument_or_stdin(value)?.into()));
    let store_value = async |client: &Client| {
        let had_data = has_data(client, object).await?;
        client.request_json::<()>(request).await?;
        if !had_data {
            eprintln!(
                "note: this has created {} {:?}, which had no data",
                Printable(&object.class),
                object.name
            );
        }
        Ok(())
    };
    object.run_with_client(store_value).await
}

async fn delete_key(object: &ObjectOptions, key: String) -> Result<()> {
    let request = object
        .create_request(Method::DELETE, "key")
        .with_query(KeyOptions { key });
    object.request_json(request).await
}

async fn delete_object(object: &ObjectOptions, is_confirmed: bool) -> Result<()> {
    ensure!(
        is_confirmed,
        "this destroys all of the object's data; confirm with --yes, or select one key with --key"
    );
    let request = object.create_request(Method::POST, "delete");
    object.request_json(request).await
}

async fn evict_object(object: &ObjectOptions, options: EvictOptions) -> Result<()> {
    let request = object
        .create_request(Method::POST, "evict")
        .with_query(options);
    let was_awake: bool = object.request_json(request).await?;
    if !was_awake {
        eprintln!("note: the object was not awake");
    }
    Ok(())
}

async fn export_object(object: &ObjectOptions, path: &Path, overwrite: bool) -> Result<()> {
    let download = Download::new(path, overwrite)?;
    let request = object.create_request(Method::GET, "export");
    object
        .run_with_client(async |client| download.save_response(client, request).await)
        .await
}

async fn has_data(client: &Client, object: &ObjectOptions) -> Result<bool> {
    let request = object.create_request(Method::GET, "show");
    let summary: ObjectSummary = client.request_json(request).await?;
    Ok(summary.has_data)
}

fn print_no_data_note(object: &ObjectOptions) {
    eprintln!(
        "note: {} {:?} has no data; check its name",
        Printable(&object.class),
        object.name
    );
}
