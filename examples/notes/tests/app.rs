use dormouse_test::{Host, Result, json};

#[test]
fn search_returns_only_the_notes_of_the_same_tenant() -> Result<()> {
    let host = Host::start();
    let acme = host.object("Notebook", "acme");
    let id = acme.call("add", ("Tea", "Served at six", ["drinks"]))?;
    host.hibernate();
    assert_eq!(
        acme.call("search", ["six"])?[0]["excerpt"],
        "Served at [six]"
    );
    assert_eq!(
        host.object("Notebook", "other").call("search", ["six"])?,
        json!([])
    );
    acme.call("remove", [id])?;
    assert_eq!(acme.call("tagged", ["drinks"])?, json!([]));
    Ok(())
}
