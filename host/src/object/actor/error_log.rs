//! Writes the host's errors about one object to the log.

use std::sync::Arc;

use crate::common::printable::Printable;
use crate::guest::RequestId;
use crate::object::class::Class;

pub struct ErrorLog<'a> {
    class_name: &'a str,
    object_name: Arc<str>,
    /// The request of the instance's last turn.
    request_id: Option<RequestId>,
}

impl<'a> ErrorLog<'a> {
    pub fn new(class: &'a Class, object_name: Arc<str>) -> Self {
        Self {
            class_name: &class.name,
            object_name,
            request_id: None,
        }
    }

    pub fn set_request_id(&mut self, request_id: Option<RequestId>) {
        self.request_id = request_id;
    }

    pub fn write(&self, message: &str) {
        let name = &*self.object_name;
        let request = self.request_id.map(tracing::field::display);
        tracing::error!(class = %self.class_name, name, request, "{}", Printable(message));
    }
}
