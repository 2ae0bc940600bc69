//! Our real programs with a real kubelet and real Flink, and no operator. It needs root; see docs/testing.md.

mod pods;
