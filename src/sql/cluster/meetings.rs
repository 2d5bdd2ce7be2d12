//! A team's meetings over the network. A visit is a call that the host answers once every member has called.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::execution::TaskContext;
use datafusion_distributed::DistributedTaskContext;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::client::failure;
use super::planner::Workers;
use super::server::Request;
use crate::error::{Error, Result};
use crate::team::{Meeting, Network, Team, Visit, out_of_step};

/// By job and meeting, those who have come, by seat.
#[derive(Default)]
pub(super) struct Rooms(Mutex<HashMap<(u128, u64), BTreeMap<usize, Guest>>>);

struct Guest {
    meeting: Meeting,
    message: Vec<u8>,
    reply: oneshot::Sender<Vec<u8>>,
}

/// Clears a seat when its call is dropped, so that a cancelled query leaves nothing behind.
struct Seat<'a> {
    rooms: &'a Rooms,
    room: (u128, u64),
    seat: usize,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut rooms = self.rooms.0.lock();
        if let Some(guests) = rooms.get_mut(&self.room) {
            guests.remove(&self.seat);
            if guests.is_empty() {
                rooms.remove(&self.room);
            }
        }
    }
}

impl Rooms {
    pub async fn visit(&self, job: u128, meeting: Meeting, seat: usize, message: Vec<u8>) -> Result<Vec<u8>> {
        let (room, (reply, conclusion)) = ((job, meeting.number), oneshot::channel());
        let _seat = Seat { rooms: self, room, seat };
        let everyone = {
            let mut rooms = self.0.lock();
            let guests = rooms.entry(room).or_default();
            let agrees = guests.values().all(|guest| guest.meeting == meeting);
            if !agrees || seat >= meeting.seats || guests.insert(seat, Guest { meeting, message, reply }).is_some() {
                return Err(out_of_step());
            }
            if guests.len() == meeting.seats { rooms.remove(&room) } else { None }
        };
        if let Some(guests) = everyone {
            let found = meeting.agenda.conclude(&guests.values().map(|guest| &guest.message).collect::<Vec<_>>())?;
            for (seat, guest) in guests {
                _ = guest.reply.send(if meeting.agenda.is_heard_by(seat) { found.clone() } else { Vec::new() });
            }
        }
        conclusion.await.map_err(|_| out_of_step())
    }
}

/// The team of a stage's tasks. Its calls fail once the second value is dropped.
pub(in crate::sql) fn team_of(context: &Arc<TaskContext>, job: u128) -> (Team, impl Send + use<>) {
    let (sender, is_wanted) = watch::channel(());
    let task = DistributedTaskContext::from_ctx(context);
    let team = context.session_config().get_extension::<Workers>().map(|workers| {
        let network = Calls { workers, job, is_wanted, runtime: Handle::current(), traffic: Traffic::default() };
        Team::new(Arc::new(network), task.task_index, task.task_count)
    });
    (team.unwrap_or_default(), sender)
}

struct Calls {
    workers: Arc<Workers>,
    job: u128,
    is_wanted: watch::Receiver<()>,
    runtime: Handle,
    traffic: Traffic,
}

#[derive(Default)]
struct Traffic {
    exchanges: AtomicUsize,
    sent: AtomicUsize,
    received: AtomicUsize,
}

impl Drop for Traffic {
    fn drop(&mut self) {
        let [exchanges, sent, received] = [&self.exchanges, &self.sent, &self.received].map(|it| it.load(Relaxed));
        log::debug!("took part in {exchanges} exchanges, and sent {sent} bytes and received {received}");
    }
}

impl Network for Calls {
    fn meet(&self, visits: Vec<Visit>) -> Result<Vec<Vec<u8>>> {
        self.traffic.exchanges.fetch_add(1, Relaxed);
        let call = async |Visit { host, meeting, seat, message }| {
            let (url, request) = (self.workers.of_task(host), Request::Visit { job: self.job, meeting, seat });
            self.traffic.sent.fetch_add(message.len(), Relaxed);
            let reply = self.workers.client.call(url, &request, message).await;
            let reply = reply.map_err(|status| Error::Device(failure(url, &status).message().into()))?;
            self.traffic.received.fetch_add(reply.len(), Relaxed);
            Ok(reply)
        };
        let mut is_wanted = self.is_wanted.clone();
        self.runtime.block_on(async {
            tokio::select! {
                replies = try_join_all(visits.into_iter().map(&call)) => replies,
                _ = is_wanted.changed() => Err(Error::Cancelled),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::team::Agenda;

    #[test]
    fn a_room_is_gone_when_its_meeting_is_over_or_abandoned() {
        let (rooms, meeting) = (Rooms::default(), Meeting { number: 0, seats: 2, agenda: Agenda::Tell(1) });
        let visits =
            futures::future::try_join(rooms.visit(7, meeting, 1, vec![2]), rooms.visit(7, meeting, 0, vec![1]));
        assert_eq!(futures::executor::block_on(visits).unwrap(), (vec![1, 2], vec![]));
        assert!(rooms.visit(7, meeting, 0, vec![1]).now_or_never().is_none());
        assert!(rooms.0.lock().is_empty());
    }
}
