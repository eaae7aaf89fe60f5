//! The code that wasmtime generates from `wit/`.

use std::sync::Arc;

use super::socket::Socket;

pub type SocketHandle = Arc<Socket>;

wasmtime::component::bindgen!({
    path: "wit",
    world: "class",
    imports: {
        "dormouse:class/storage.get": async | trappable,
        "dormouse:class/storage.get-many": async | trappable,
        "dormouse:class/storage.put": async | trappable,
        "dormouse:class/storage.delete": async | trappable,
        "dormouse:class/storage.[method]cursor.next": async | trappable,
        "dormouse:class/storage.commit": async | trappable,
        "dormouse:class/storage.rollback": async | trappable,
        "dormouse:class/sql.run": async | trappable,
        "dormouse:class/sql.size": async | trappable,
        "dormouse:class/sql.[method]cursor.next": async | trappable,
        default: trappable,
    },
    with: {
        "dormouse:class/http.client": super::event::Client,
        "dormouse:class/sockets.socket": SocketHandle,
    },
    exports: { default: async },
});
