//! `POST /api/v1/post`: a command for the game, as JSON.

use serde::Deserialize;
use serde_json::{Value, json};
use tickmesh_loadgen::{from_json, to_json};
use tickmesh_shard_workers::{Inbox, POST_TIMEOUT, PostError, Recipient};
use tickmesh_sim::{EntityId, Game};
use tokio::sync::{Semaphore, oneshot};

use super::http::{Request, Response};
use crate::cli::options::parse_id;

/// Commands that may wait for their outcomes. They take no thread, and leave half of the connections to the rest.
const MOST_WAITING: usize = 128;

type Answer = oneshot::Receiver<Result<Option<Value>, PostError>>;
type Queue = dyn Fn(Recipient, Option<&str>, &Value) -> Result<Answer, PostError> + Send + Sync;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    #[serde(default, deserialize_with = "given")]
    client: Option<Value>,
    #[serde(default, deserialize_with = "given")]
    entity: Option<String>,
    #[serde(default, deserialize_with = "given")]
    key: Option<String>,
    command: Value,
}

/// Does not take a null for a missing key. A caller's unset variable would otherwise post to the world, or without a key.
fn given<'a, D: serde::Deserializer<'a>, T: Deserialize<'a>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// The node's inbox, for an admin server that knows no game.
pub struct Poster {
    queue: Box<Queue>,
    places: Semaphore,
}

impl Poster {
    pub fn new<G: Game>(inbox: Inbox<G>) -> Self {
        let queue = move |recipient, key: Option<&str>, command: &Value| {
            let command =
                from_json(command).map_err(|cause| PostError::Invalid(format!("in the command: {cause}")))?;
            let (sender, answer) = oneshot::channel();
            let reply =
                |result: Result<Option<G::Effect>, _>| _ = sender.send(result.map(|it| to_json(&it?)));
            crate::handle::post(&inbox, recipient, key, command, Box::new(reply)).map(|()| answer)
        };
        Self { queue: Box::new(queue), places: Semaphore::new(MOST_WAITING) }
    }

    pub async fn post(&self, request: &Request) -> Result<Response, Response> {
        let body = request.json::<Body>()?;
        let (recipient, key) =
            (body.recipient().map_err(|cause| Response::error(400, cause))?, body.key.as_deref());
        let full = |_| refusal(PostError::Unavailable("the admin server has too many commands under way"));
        let _place = self.places.try_acquire().map_err(full)?;
        let answer = (self.queue)(recipient, key, &body.command).map_err(refusal)?;
        let result = tokio::time::timeout(POST_TIMEOUT, answer).await.ok().and_then(Result::ok);
        let result = result.unwrap_or(Err(PostError::OutcomeUnknown));
        let outcome = result.as_ref().map_or_else(PostError::to_string, |_| "applied".to_owned());
        log!("admin: posted {:.200} to {recipient:?}: {outcome}", body.command.to_string());
        Ok(Response::json(&json!({"answer": result.map_err(refusal)?})))
    }
}

impl Body {
    fn recipient(&self) -> Result<Recipient, String> {
        match (&self.client, &self.entity) {
            (None, None) => Ok(Recipient::World),
            (Some(id), None) => {
                let text = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
                parse_id(&text).map(Recipient::Client).map_err(|cause| format!("client id {text:?}: {cause}"))
            }
            (None, Some(id)) => u64::from_str_radix(id, 16)
                .map(|id| Recipient::Entity(EntityId(id)))
                .map_err(|_| format!("entity id {id:?}: expected up to 16 hex digits")),
            (Some(_), Some(_)) => Err("give `client` or `entity`, not both".to_owned()),
        }
    }
}

fn refusal(error: PostError) -> Response {
    let status = match error {
        PostError::Invalid(_) => 400,
        PostError::NotFound => 404,
        PostError::KeyReused => 409,
        PostError::Refused(_) => 422,
        PostError::Unavailable(_) => 503,
        _ => 504,
    };
    Response::error(status, error.to_string())
}
