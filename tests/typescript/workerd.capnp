using Workerd = import "/workerd/workerd.capnp";

# compare/main.mjs bundles the app, and passes the socket address and the data directory.
const config :Workerd.Config = (
  services = [
    (name = "main", worker = .worker),
    (name = "data", disk = (writable = true)),
    (name = "internet", network = (allow = ["local"])),
  ],
  sockets = [(name = "http", http = (), service = "main")],
);

const worker :Workerd.Worker = (
  modules = [(name = "worker.js", esModule = embed "target/worker.js")],
  compatibilityDate = "2026-12-01",
  durableObjectNamespaces = [(className = "Subject", uniqueKey = "subject", enableSql = true)],
  durableObjectStorage = (localDisk = "data"),
  bindings = [
    (name = "SUBJECTS", durableObjectNamespace = "Subject"),
    (name = "COLOUR", text = "red"),
    (name = "KEY", text = "open sesame"),
  ],
);
