use dormouse_test::{Host, Result, json};

#[test]
fn transfer_is_delivered_and_overdraft_is_rejected() -> Result<()> {
    let host = Host::start();
    let ada = host.object("Account", "ada");
    let bob = host.object("Account", "bob");
    ada.call("deposit", [100])?;
    assert_eq!(ada.call("transfer", ("bob", 30))?, 70);
    assert_eq!(bob.call("balance", ())?, 30);
    let error = bob.call("transfer", ("ada", 31)).unwrap_err();
    assert_eq!(error.data, json!({"not_enough": {"balance": 30}}));
    Ok(())
}
