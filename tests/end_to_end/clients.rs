//! The output of `dormouse generate`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    BANK, Dormouse, PROBE, ROOT_TOKEN, get_repository_root, load_app_with_manifest,
};

#[test]
fn the_openapi_document_describes_the_arguments_result_and_error_of_a_method() {
    let document: Value = Dormouse::new()
        .run_with_app(PROBE, &["generate", "openapi"])
        .expect_success()
        .parse()
        .unwrap();
    let operation = &document["paths"]["/call/Types/{name}/sell"]["post"];
    let get_schema = |message: &Value| message["content"]["application/json"]["schema"].clone();
    assert_eq!(
        get_schema(&operation["requestBody"])["required"],
        json!(["count"])
    );
    assert_eq!(
        get_schema(&operation["responses"]["200"])["format"],
        "uint32"
    );
    let error_reference =
        get_schema(&operation["responses"]["422"])["properties"]["error"]["properties"]["data"]["$ref"]
            .clone();
    assert_eq!(
        document
            .pointer(&error_reference.as_str().unwrap()[1..])
            .unwrap()["required"],
        json!(["left"])
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node and `npm ci`"]
async fn the_typescript_client_passes_lint_type_and_runtime_checks() {
    let dormouse = Dormouse::new();
    let token_settings = "tokens.secret = 'SIGNING'";
    dormouse.write_file(
        "data/secrets/probe/SIGNING",
        "a secret of thirty-two bytes....",
    );
    dormouse.write_file(
        "app/dormouse.toml",
        format!("name = 'probe'\n{token_settings}\n[classes.Web]"),
    );
    let app = load_app_with_manifest(PROBE, |manifest| {
        format!("{token_settings}\n{manifest}access.token = ['fetch']")
    });
    let host = dormouse::Host::builder(dormouse.directory().join("data")).app(app.unwrap());
    host.start().await.unwrap().shutdown().await.unwrap();
    let server = dormouse.serve_with(&[]);
    let token_output = dormouse.run_admin(&["token", "ada", "--app", "app"]);

    // The directory is inside the repository so that Node resolves packages from its
    // `node_modules`.
    let directory = tempfile::Builder::new()
        .prefix("generated-")
        .tempdir_in(get_repository_root().join("tests"))
        .unwrap();
    for (format, file) in [("typescript", "client.ts"), ("openapi", "openapi.json")] {
        std::fs::write(
            directory.path().join(file),
            dormouse.run_admin(&["generate", format]).expect_success(),
        )
        .unwrap();
    }
    for file in ["check.ts", "tsconfig.json"] {
        std::fs::copy(
            get_repository_root().join("tests/client").join(file),
            directory.path().join(file),
        )
        .unwrap();
    }
    let manual_page =
        std::fs::read_to_string(get_repository_root().join("docs/clients.md")).unwrap();
    let example = manual_page
        .split("```ts\n")
        .nth(1)
        .and_then(|block| block.split("```").next());
    std::fs::write(directory.path().join("example.ts"), example.unwrap()).unwrap();
    std::fs::write(
        directory.path().join("bank.ts"),
        dormouse
            .run_with_app(BANK, &["generate", "typescript"])
            .expect_success(),
    )
    .unwrap();
    let runtime_check = [
        "node",
        "built/check.js",
        &server.url,
        ROOT_TOKEN,
        token_output.expect_success(),
    ];
    let type_check = [
        "npm",
        "run",
        "tsc",
        "--",
        "--project",
        directory.path().to_str().unwrap(),
    ];
    for command in [
        &["npx", "--no", "eslint", "client.ts"][..],
        &type_check,
        &runtime_check,
    ] {
        let status = Command::new(command[0])
            .args(&command[1..])
            .current_dir(&directory)
            .status();
        assert!(status.unwrap().success(), "{command:?}");
    }
}
