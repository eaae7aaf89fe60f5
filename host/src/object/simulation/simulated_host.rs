//! The volatile state of one host process. Dropping it and its Tokio runtime simulates a crash.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::delayed_reads::DelayedReads;
use super::fixture::{Fixture, MAX_INSTANCES};
use crate::backend::{
    Batch, Committer, DeployedClass, Deployment, Garbage, InterceptedBackend, JobReceiver,
};
use crate::common::clock::Clock;
use crate::common::ids::ClassId;
use crate::object::{
    Capacity, Class, ClassSet, ClassSettings, DrainMode, HostMode, HostServices, Invocation,
    ObjectRuntime, Reply, SingleHost,
};
use crate::site::Site;
use crate::storage::StorageSettings;

/// The committer has no thread. The simulator drives `commit_jobs` and `batch` instead.
pub struct SimulatedHost {
    class: Arc<Class>,
    objects: Arc<ObjectRuntime>,
    pub reads: DelayedReads,
    pub commit_jobs: JobReceiver,
    pub batch: Batch,
    pub commit_phase: CommitPhase,
    pub pending_calls: Vec<PendingCall>,
}

/// The progress of the current group commit. Any other event can occur between two phases.
#[derive(Default)]
pub enum CommitPhase {
    #[default]
    Idle,
    /// The batch has been filled, but not written.
    Batched,
    /// The write has finished, but the objects have not been notified of its result.
    Written(Result<Garbage>),
}

pub struct PendingCall {
    pub call_index: usize,
    /// The committed length of the object's journal when the call was made.
    pub min_length: u32,
    pub reply: BoxFuture<'static, Reply>,
}

impl SimulatedHost {
    pub fn start(fixture: &Fixture, clock: Clock, hibernate_after: Duration) -> Self {
        let reads = DelayedReads::default();
        let (committer, commit_jobs, batch) = Committer::without_thread();
        let directory = fixture.directory.path();
        let services = HostServices {
            clock,
            scratch_directory: directory.into(),
            secrets_directory: directory.into(),
            outbound: Arc::default(),
            metrics: Arc::default(),
        };
        let backend = Arc::new(InterceptedBackend {
            inner: fixture.backend.clone(),
            interceptor: reads.clone(),
        });
        let capacity = Capacity::new(Some(MAX_INSTANCES), Some(ByteSize::gib(1)));
        let objects = ObjectRuntime::new(
            backend,
            committer,
            Arc::new(SingleHost),
            services,
            capacity,
            HostMode::Serve,
        );
        let class = create_journal_class(fixture, hibernate_after, objects.services());
        objects.install_classes(ClassSet::new(vec![class.clone()], Vec::new()));
        tokio::spawn({
            let objects = objects.clone();
            async move { objects.scheduler().run().await }
        });
        Self {
            class,
            objects,
            reads,
            commit_jobs,
            batch,
            commit_phase: CommitPhase::Idle,
            pending_calls: Vec::new(),
        }
    }

    pub fn call_method(
        &self,
        object_name: &str,
        method: &str,
        invocation: Invocation,
    ) -> BoxFuture<'static, Reply> {
        self.objects
            .dispatcher()
            .call(&self.class, object_name, method, invocation)
            .boxed()
    }

    pub fn evict_object(&self, object_name: &str, mode: DrainMode) {
        self.objects.evict_object(&self.class, object_name, mode);
    }

    pub fn has_pending_commit(&self) -> bool {
        !matches!(self.commit_phase, CommitPhase::Idle) || !self.commit_jobs.is_empty()
    }

    /// Removes each pending call that has a reply, and returns it with that reply.
    pub fn take_completed_calls(&mut self) -> Vec<(PendingCall, Reply)> {
        let mut completed_calls = Vec::new();
        for mut call in std::mem::take(&mut self.pending_calls) {
            match tokio::task::unconstrained(&mut call.reply).now_or_never() {
                Some(reply) => completed_calls.push((call, reply)),
                None => self.pending_calls.push(call),
            }
        }
        completed_calls
    }
}

fn create_journal_class(
    fixture: &Fixture,
    hibernate_after: Duration,
    services: &HostServices,
) -> Arc<Class> {
    let deployed_class = DeployedClass {
        id: ClassId(1),
        name: "Journal".into(),
        component: blake3::hash(b""),
        replaced_schemas: Vec::new(),
    };
    let deployment = Deployment {
        id: Some(1),
        app: "journal".into(),
        manifest: String::new(),
        classes: Vec::new(),
        files: Vec::new(),
    };
    let site = Site {
        app: "journal".into(),
        origins: Vec::new(),
        tokens: None,
        routes: Vec::new(),
        files: Default::default(),
    };
    let settings = ClassSettings {
        hibernate_after,
        ..ClassSettings::default()
    };
    let mut class = Class::new(
        &deployment,
        &deployed_class,
        fixture.program.clone(),
        settings,
        Arc::default(),
        site.into(),
        services,
    );
    class.storage_settings = StorageSettings::MINIMAL;
    Arc::new(class)
}
