//! A program with every collective, and what each of three workers must get from it.

use std::sync::Arc;

use pdc_compiler::ir::text;
use pdc_compiler::runtime::Tensor;
use pdc_compiler::runtime::workers::Communicator;
use pdc_compiler::{Options, Source};

/// Each worker sends round a ring before it receives, and the sum outlives the size that is bound.
pub const PROGRAM: &str = r#"pdir 1
%x = input "x" : f32[n]
%rows = input "rows" : i64[m, 2]
%sent = input "sent" : i64[3]
%peers = input "peers" : i64[2]
%doubled = add %x, %x
%sum = all_reduce %doubled
%unread = all_reduce %sent
%last = broadcast_from %x, root=2
bind %peers, [next, previous]
send %x, to=next
%passed = receive from=previous : f32[n]
%ones = constant [1, 1, 1] : i64[3]
%received = all_to_all %sent, %ones, %ones : i64[3]
%total = reduce %received, sum, axes=[0]
bind %total, [total]
%dealt = all_to_all %rows, %sent, %received : i64[total, 2]
%negated = neg %sum
output "negated", %negated
output "last", %last
output "passed", %passed
output "dealt", %dealt
"#;

/// Runs it as one worker, on values from none to some that travel in several pieces.
pub fn exchange_everything(communicator: Arc<dyn Communicator>, options: &Options) {
    let rank = communicator.rank();
    let model = Source::new(text::parse(PROGRAM).unwrap(), options).unwrap().compile().unwrap();
    let mut session = model.model().unwrap().with_threads(1).session();
    session.set_communicator(communicator);

    // Worker `from` has `(from + to) % 3` rows for worker `to`, each of which says so.
    let rows = |from: usize, to: usize| [from as i64, to as i64].repeat((from + to) % 3);
    let own =
        Tensor::new([3, 2], (0..3).flat_map(|to| rows(rank, to)).collect::<Vec<_>>()).unwrap();
    let sent = Tensor::new([3], [0, 1, 2].map(|to| ((rank + to) % 3) as i64)).unwrap();
    let peers = Tensor::new([2], [1, 2].map(|step| ((rank + step) % 3) as i64)).unwrap();
    for count in [3, 70_001, 0, 70_001] {
        let x = |rank: usize| Vec::from_iter((0..count).map(|at| (at + 1000 * rank) as f32));
        let given = Tensor::new([count], x(rank)).unwrap();
        let inputs = [("x", &given), ("rows", &own), ("sent", &sent), ("peers", &peers)];
        let outputs = session.run(inputs.map(|(name, it)| (name, it.view()))).unwrap();

        let negated = Vec::from_iter(x(1).iter().map(|mean| -6.0 * mean));
        assert!(outputs.get::<f32>("negated").unwrap() == negated);
        assert!(outputs.get::<f32>("last").unwrap() == x(2));
        assert!(outputs.get::<f32>("passed").unwrap() == x((rank + 2) % 3));
        let dealt = Vec::from_iter((0..3).flat_map(|from| rows(from, rank)));
        assert_eq!(outputs.get::<i64>("dealt").unwrap(), dealt);
    }
}
