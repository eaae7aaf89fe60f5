use std::fmt;

use dormouse_sdk::{Error, Result, class, send, storage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransferError {
    NotEnough { balance: u64 },
    Failed(Error),
}

#[derive(Default)]
pub struct Account;

/// An account. Transfers conserve the total balance, even if the host crashes.
#[class]
impl Account {
    pub fn balance(&self) -> Result<u64> {
        Ok(storage::get("balance")?.unwrap_or(0))
    }

    /// Adds `amount` to the balance, and returns the new balance.
    pub fn deposit(&mut self, amount: u32) -> Result<u64> {
        let balance = self.balance()? + u64::from(amount);
        storage::put("balance", &balance)?;
        Ok(balance)
    }

    /// Transfers `amount` to the account `to`, and returns the remaining balance. The debit and the
    /// send commit atomically. With an `Idempotency-Key`, a client can retry this safely.
    pub fn transfer(&mut self, to: &str, amount: u32) -> Result<u64, TransferError> {
        let balance = self.balance()?;
        let remaining_balance = balance
            .checked_sub(amount.into())
            .ok_or(TransferError::NotEnough { balance })?;
        storage::transaction(|| {
            storage::put("balance", &remaining_balance)?;
            send::<Account>(to).deposit(amount)?;
            Ok(remaining_balance)
        })
    }
}

impl From<Error> for TransferError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotEnough { balance } => {
                write!(f, "insufficient funds: the balance is {balance}")
            }
            Self::Failed(error) => error.fmt(f),
        }
    }
}
