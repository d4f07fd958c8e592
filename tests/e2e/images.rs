//! Images in messages and results.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use flyball::{Image, Job, Message, PrivacyClass, Script, Supervisor};
use serde_json::json;

use crate::mock::{Server, Watched, call, png, say};
use crate::site::Site;

fn message(bytes: &[u8]) -> Message {
    Message::from("Look.").with_image(Image::new(bytes).unwrap())
}

#[tokio::test]
async fn each_api_gets_an_image_in_its_own_shape() {
    let (supervisor, data) = (Supervisor::temporary().await.unwrap(), "iVBORw0KGgoA");
    let url = format!("data:image/png;base64,{data}");
    let source = json!({ "type": "base64", "media_type": "image/png", "data": data });
    for (provider, place, wanted) in [
        (
            "openai",
            "/messages/0/content/1",
            json!({ "type": "image_url", "image_url": { "url": url } }),
        ),
        (
            "openai_responses",
            "/input/0/content/1",
            json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
        ),
        ("anthropic", "/messages/0/content/1", json!({ "type": "image", "source": source })),
        (
            "gemini",
            "/contents/0/parts/1",
            json!({ "inlineData": { "mimeType": "image/png", "data": data } }),
        ),
        ("ollama", "/messages/0/images", json!([data])),
    ] {
        let server = Server::answering(|_| StatusCode::BAD_REQUEST.into_response());
        let text = format!(
            "builtin_tools = false\n[model]\nprovider = '{provider}'\nimages = true\n{}",
            server.model()
        );
        supervisor
            .send(Job::from_toml(&text).unwrap(), message(&png(9, 0)))
            .await
            .unwrap()
            .wait()
            .await;
        assert_eq!(server.requests()[0].pointer(place), Some(&wanted), "{provider}");
    }
}

#[test]
fn a_file_goes_as_an_image_only_where_allowed_and_is_logged_but_not_exported() {
    let (site, read) = (Site::new(), |path| call("read_file", json!({ "path": path })));
    site.put("a.png", png(300, 7));
    site.put("hr/b.png", png(300, 8));
    site.put("large.png", png(3 << 20, 9));
    let server =
        Server::playing([read("a.png"), read("hr/b.png"), read("large.png"), say("Seen.")]);
    site.job_file(&server.model(), "privacy.sensitive = ['hr']");
    site.flyball(&["run", "job.toml"]).exits(0);
    assert!(
        server.results()[0].contains("binary")
            && !json!(server.requests()).to_string().contains("iVBOR")
    );

    site.flyball(&["run", "job.toml", "--id", "j", "--set", "model.images=true"]).exits(0);
    assert_eq!(server.requests().pop().unwrap().to_string().matches("iVBOR").count(), 1);
    assert!(server.results()[2].contains("2 MiB"), "{:?}", server.results());
    let logged = site.flyball(&["privacy", "log", "--job", "j", "--json"]).last();
    assert_eq!(
        (&logged["images"], &logged["source_files"][0]["path"]),
        (&json!(1), &json!("a.png"))
    );
    assert!(!site.flyball(&["export"]).out.contains("iVBOR"));
    assert!(site.flyball(&["export", "--raw"]).out.contains("iVBOR"));
}

#[tokio::test]
async fn a_message_loses_its_image_to_a_model_that_takes_none_and_keeps_its_files_class() {
    let (site, server) = (Site::new(), Server::playing([]));
    let supervisor = site.supervisor().await;
    let job = |images| {
        Job::from_toml(&format!(
            "builtin_tools = false\n[model]\nimages = {images}\n{}",
            server.model()
        ))
    };
    supervisor.send(job(false).unwrap(), message(&png(9, 0))).await.unwrap().wait().await;
    let sent = server.requests()[0].to_string();
    assert!(sent.contains("`model.images` is off") && !sent.contains("iVBOR"), "{sent}");

    site.put("hr/a.png", png(9, 0));
    supervisor.set_class(site.workspace().join("hr"), PrivacyClass::Sensitive).await.unwrap();
    let classed = Message::from("Look.")
        .with_image(Image::from_file(site.workspace().join("hr/a.png")).unwrap());
    let outcome = supervisor.send(job(true).unwrap(), classed).await.unwrap().wait().await;
    assert_eq!((outcome.reason.as_str(), server.requests().len()), ("blocked", 1));
}

#[tokio::test]
async fn old_images_make_room_and_the_latest_outlast_a_run() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let model = Watched::new(Script::new().say("1").say("2").say("3").say("4"));
    let job = Job::new("").id("talk").custom_model(model.clone());
    let pictures = [1, 2, 3].map(|fill| message(&png(1 << 20, fill)));
    for message in pictures.iter().cloned().chain(["And now?".into()]) {
        assert_eq!(supervisor.send(job.clone(), message).await.unwrap().wait().await.reason, "");
    }
    let last = model.requests().pop().unwrap();
    assert!(
        last.messages()
            .iter()
            .flat_map(|it| it.images())
            .eq(pictures[1..].iter().flat_map(|it| it.images()))
    );
    assert!(last.messages()[0].text().contains("no longer sent"));
}
