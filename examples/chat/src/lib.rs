//! A multi-room chat. Run `dormouse serve --app examples/chat`, and open the printed URL.

mod door;
mod limiter;
mod room;
