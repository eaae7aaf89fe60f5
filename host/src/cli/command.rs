//! Parses the command line, and runs the selected command.

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::alarms::AlarmsCommand;
use super::backup::BackupCommand;
use super::build::build_app;
use super::call::CallCommand;
use super::check::check_data_directory;
use super::classes::ClassesCommand;
use super::cluster::list_nodes;
use super::deployments::{DeployCommand, RollbackCommand, list_deployments};
use super::describe::DescribeCommand;
use super::dev::DevCommand;
use super::generate::GenerateCommand;
use super::listing::ListOptions;
use super::logging::LoggingOptions;
use super::logs::LogsCommand;
use super::new::NewCommand;
use super::objects::ObjectsCommand;
use super::options::{AppOptions, DataOptions};
use super::output::{print_error, print_line};
use super::restore::RestoreCommand;
use super::runtime::block_on;
use super::sdk::update_sdk;
use super::sends::SendsCommand;
use super::serve::ServeCommand;
use super::test_host::TestHostCommand;
use super::token::TokenCommand;

/// Self-hosted Durable Objects on WebAssembly.
#[derive(Parser)]
#[command(
    name = "dormouse",
    version,
    after_help = "Example:\n  dormouse new my-app\n  dormouse new my-app --lang ts"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    logging: LoggingOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Create an app with one class and one test
    #[command(after_help = "Example:\n  dormouse new my-app")]
    New(NewCommand),
    /// Serve an app on loopback without a token, and reload it when its sources change
    #[command(after_help = "Example:\n  dormouse dev --app examples/chat")]
    Dev(DevCommand),
    /// Call a method of an object, with or without a running host
    #[command(
        after_help = "Example:\n  dormouse call --app examples/chat ChatRoom lobby join alice"
    )]
    Call(CallCommand),
    /// Deploy an app, and serve the data directory's apps over HTTP
    #[command(
        after_help = "Example:\n  dormouse serve --app examples/chat --listen 127.0.0.1:8787"
    )]
    Serve(ServeCommand),
    /// Build an app's classes, and print the path of each component
    #[command(after_help = "Example:\n  dormouse build --app examples/chat")]
    Build(AppOptions),
    /// Show classes and their methods
    #[command(after_help = "Example:\n  dormouse describe --app examples/chat ChatRoom")]
    Describe(DescribeCommand),
    /// Print a typed client or an OpenAPI document for the classes
    #[command(after_help = "Example:\n  dormouse generate typescript > client.ts")]
    Generate(GenerateCommand),
    /// Print a token that is signed with the app's secret
    #[command(after_help = "Example:\n  dormouse token ada --claim team=tea --expires-in 7d")]
    Token(TokenCommand),
    /// Build and deploy an app, with no downtime
    #[command(
        after_help = "Example:\n  dormouse deploy --app examples/chat --url https://chat.example.com"
    )]
    Deploy(DeployCommand),
    /// List the deployments of every app
    #[command(after_help = "Example:\n  dormouse deployments")]
    Deployments(ListOptions),
    /// Roll an app back to an earlier deployment
    #[command(after_help = "Example:\n  dormouse rollback 7")]
    Rollback(RollbackCommand),
    /// List or delete classes
    #[command(subcommand, after_help = "Example:\n  dormouse classes list")]
    Classes(ClassesCommand),
    /// Read and modify objects' data without running guest code
    #[command(subcommand, after_help = "Example:\n  dormouse objects list ChatRoom")]
    Objects(ObjectsCommand),
    /// List, retry or discard failing alarms and schedules
    #[command(subcommand, after_help = "Example:\n  dormouse alarms list")]
    Alarms(AlarmsCommand),
    /// List, retry or discard failed and parked sends
    #[command(subcommand, after_help = "Example:\n  dormouse sends list")]
    Sends(SendsCommand),
    /// Write a consistent snapshot of all data and deployments to a file
    #[command(after_help = "Example:\n  dormouse backup --data /var/lib/dormouse monday.backup")]
    Backup(BackupCommand),
    /// Verify a backup, and restore all of its data or one object
    #[command(
        after_help = "Example:\n  dormouse restore monday.backup --object ChatRoom lobby --as old-lobby"
    )]
    Restore(RestoreCommand),
    /// List the nodes of a cluster, with their partitions
    #[command(after_help = "Example:\n  dormouse cluster --url http://10.0.0.7:8787")]
    Cluster(ListOptions),
    /// Verify a data directory without modifying it
    #[command(after_help = "Example:\n  dormouse check --data /var/lib/dormouse/data")]
    Check(DataOptions),
    /// Follow the log of a running host
    #[command(after_help = "Example:\n  dormouse logs ChatRoom lobby")]
    Logs(LogsCommand),
    /// Write the SDK of this Dormouse version to the app's `sdk` directory
    #[command(after_help = "Example:\n  dormouse sdk --app my-app")]
    Sdk(AppOptions),
    /// Print a shell completion script
    #[command(after_help = "Example:\n  dormouse completions bash \
                            > ~/.local/share/bash-completion/completions/dormouse")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    TestHost(TestHostCommand),
}

/// Parses the process's arguments, and runs the selected command.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logging.install_subscriber();
    match run_command(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run_command(command: Command) -> Result<()> {
    match command {
        Command::New(command) => command.run(),
        Command::Dev(command) => command.run(),
        Command::Call(command) => block_on(command.run()),
        Command::Serve(command) => command.run(),
        Command::Build(options) => block_on(build_app(&options)),
        Command::Describe(command) => block_on(command.run()),
        Command::Generate(command) => block_on(command.run()),
        Command::Token(command) => command.run(),
        Command::Deploy(command) => block_on(command.run()),
        Command::Deployments(options) => block_on(list_deployments(&options)),
        Command::Rollback(command) => block_on(command.run()),
        Command::Classes(command) => block_on(command.run()),
        Command::Objects(command) => block_on(command.run()),
        Command::Alarms(command) => block_on(command.run()),
        Command::Sends(command) => block_on(command.run()),
        Command::Backup(command) => block_on(command.run()),
        Command::Restore(command) => block_on(command.run()),
        Command::Cluster(options) => block_on(list_nodes(&options)),
        Command::Check(options) => check_data_directory(&options),
        Command::Logs(command) => block_on(command.run()),
        Command::Sdk(options) => update_sdk(&options),
        Command::Completions { shell } => print_completions(shell),
        Command::TestHost(command) => block_on(command.run()),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let root_command = Cli::command();
    let visible_subcommands = root_command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set());
    let mut visible_command = clap::Command::new("dormouse")
        .args(root_command.get_arguments())
        .subcommands(visible_subcommands.cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible_command, "dormouse", &mut script);
    print_line(script.trim_ascii_end())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::deploy::Manifest;

    /// Parses each line of `text` that starts with `dormouse`, up to any redirection or comment.
    /// Returns the number of those lines.
    fn assert_commands_parse(text: &str) -> usize {
        let mut command_count = 0;
        for line in text.lines().map(str::trim) {
            if !line.starts_with("dormouse ") {
                continue;
            }
            let arguments = shlex::split(line.split(" > ").next().unwrap()).unwrap();
            if let Err(error) = Cli::try_parse_from(arguments) {
                panic!("{line}: {error}");
            }
            command_count += 1;
        }
        command_count
    }

    fn find_code_blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
        markdown
            .split(&format!("```{language}\n"))
            .skip(1)
            .map(|suffix| suffix.split("```").next().unwrap())
            .collect()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut pending_commands = vec![Cli::command()];
        while let Some(command) = pending_commands.pop() {
            let example = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                assert_commands_parse(&example) > 0,
                "{command} has no example"
            );
            pending_commands.extend(
                command
                    .get_subcommands()
                    .filter(|subcommand| !subcommand.is_hide_set())
                    .cloned(),
            );
        }
    }

    #[test]
    fn every_command_and_manifest_in_the_manual_parses() {
        let manual: String = fs::read_dir("../docs")
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
            .collect();
        let command_count: usize = find_code_blocks(&manual, "sh")
            .into_iter()
            .map(assert_commands_parse)
            .sum();
        assert!(command_count > 10);
        for fragment in find_code_blocks(&manual, "toml") {
            let name_line = if fragment.lines().any(|line| line.starts_with("name =")) {
                ""
            } else {
                "name = 'app'"
            };
            Manifest::parse(format!("{name_line}\n{fragment}\n[classes.Example]")).unwrap();
        }
    }
}
