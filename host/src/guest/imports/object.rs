//! The `object` interface: the object's identity, its caller and its log.

use std::net::IpAddr;

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use crate::common::ids::Address;
use crate::common::principal::{Caller, Principal};
use crate::common::random;
use crate::guest::bindings::dormouse::class::object;
use crate::guest::class_context::ClassContext;
use crate::guest::log::{GuestLogger, truncate_log_line};
use crate::guest::store::StoreData;

/// The number of random bytes in a unique name.
const UNIQUE_NAME_BYTES: usize = 16;

struct ObjectView<'a> {
    context: &'a ClassContext,
    object_name: &'a str,
    caller: &'a Caller,
    logger: &'a GuestLogger,
}

impl HasData for ObjectView<'static> {
    type Data<'a> = ObjectView<'a>;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    object::add_to_linker::<_, ObjectView<'static>>(linker, |data| ObjectView {
        context: &data.context,
        object_name: &data.object_name,
        caller: &data.turn.caller,
        logger: &data.logger,
    })
}

impl object::Host for ObjectView<'_> {
    fn class(&mut self) -> Result<String> {
        Ok(self.context.class.to_string())
    }

    fn name(&mut self) -> Result<String> {
        Ok(self.object_name.to_owned())
    }

    fn unique_name(&mut self) -> Result<String> {
        Ok(random::generate_hex::<UNIQUE_NAME_BYTES>()?)
    }

    fn current_caller(&mut self) -> Result<object::Caller> {
        Ok(convert_caller(self.caller))
    }

    fn log(&mut self, level: object::Level, message: String) -> Result<()> {
        self.logger.log_line(level, &message);
        Ok(())
    }

    fn abort(&mut self, reason: String) -> Result<()> {
        let reason = self.context.grants.secrets.redact(&reason);
        Err(wasmtime::Error::msg(truncate_log_line(&reason).to_owned()))
    }
}

pub fn convert_caller(caller: &Caller) -> object::Caller {
    let principal = match &caller.principal {
        Principal::System => object::Who::Nobody,
        Principal::Root => object::Who::Root,
        Principal::Object(Address { class, name }) => {
            object::Who::Object((class.to_string(), name.to_string()))
        }
        Principal::Token(claims) => {
            object::Who::Token(serde_json::to_string(&claims.values).unwrap_or_default())
        }
        Principal::Anonymous => object::Who::Anyone,
    };
    object::Caller {
        who: principal,
        address: caller.address.map(split_address),
    }
}

/// Returns the high and low halves of `address` as an IPv6 address.
fn split_address(address: IpAddr) -> (u64, u64) {
    let bits = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    ((bits >> u64::BITS) as u64, bits as u64)
}
