using Workerd = import "/workerd/workerd.capnp";

# The benchmark bundles the app, and passes the addresses and the data directory on the command line.
const config :Workerd.Config = (
  services = [
    (name = "main", worker = .worker),
    (name = "data", disk = (writable = true)),
  ],
  sockets = [
    (name = "http", http = (), service = "main"),
    (name = "https", service = "main", https = (tlsOptions = (keypair = (
      privateKey = embed "target/key.pem",
      certificateChain = embed "target/certificate.pem",
    )))),
  ],
);

const worker :Workerd.Worker = (
  modules = [(name = "worker.js", esModule = embed "target/worker.js")],
  compatibilityDate = "2026-12-01",
  durableObjectNamespaces = [
    (className = "Probe", uniqueKey = "probe", enableSql = true),
    (className = "Work", uniqueKey = "work", enableSql = true),
  ],
  durableObjectStorage = (localDisk = "data"),
  bindings = [
    (name = "Probe", durableObjectNamespace = "Probe"),
    (name = "Work", durableObjectNamespace = "Work"),
    (name = "TOKEN", fromEnvironment = "DORMOUSE_TOKEN"),
  ],
);
