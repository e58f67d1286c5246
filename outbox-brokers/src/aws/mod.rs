//! Amazon SQS and SNS. A message's topic names its queue or SNS topic, unless the URL names one for all.
//!
//! Only a FIFO queue or topic, whose name ends in `.fifo`, keeps each key's order. The key is the message group.
//!
//! AWS allows only text and ten attributes, so the body is a CloudEvent in structured mode. The attribute `type` has the
//! event's name, for filter policies. A message is at most 1 MiB on SQS and 256 KiB on SNS, counted in that form, where a
//! payload that is not JSON is in base64.
//!
//! ```
//! use outbox_brokers::aws::{Sns, Sqs};
//!
//! let config = outbox::runtime::Config::default()
//!     .publisher("sns", Sns::new("sns://eu-west-1/123456789012/billing.fifo")?)
//!     .consumer("orders", Sqs::new("sqs://eu-west-1")?.consumer("orders.fifo"));
//! # Ok::<_, outbox::Error>(())
//! ```

mod address;
mod batch;
mod consume;
mod errors;
mod sns;
mod sqs;
mod subscriptions;

pub use aws_sdk_sns;
pub use aws_sdk_sqs;
pub use consume::SqsConsumer;
pub use sns::Sns;
pub use sqs::Sqs;
