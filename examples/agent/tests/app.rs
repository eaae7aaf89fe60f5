use dormouse_test::http::Response;
use dormouse_test::{Host, Result, json};

#[test]
fn agent_stores_the_model_response_or_the_request_error() -> Result<()> {
    let host = Host::with_secrets([("API_KEY", "the-key")]);
    let agent = host.object("Agent", "a");
    agent.call("ask", ["why"])?;
    assert!(agent.call("answer", ())?["status"]["failed"].is_string());

    host.on_request(|request| {
        assert_eq!(request.headers()["authorization"], "Bearer the-key");
        Response::new("{\"response\": \"Be\"}\n{\"response\": \"cause\"}")
    });
    agent.call("ask", ["why"])?;
    assert_eq!(
        agent.call("answer", ())?,
        json!({"text": "Because", "status": "done"})
    );
    Ok(())
}
