// Package supervisor builds one wall from its parts, runs it, and takes it down.
package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/control/registry"
	"agentwall/internal/enforcer/dnswatch"
	"agentwall/internal/enforcer/pins"
	"agentwall/internal/failure"
	"agentwall/internal/gate"
	"agentwall/internal/gate/approval"
	"agentwall/internal/gate/trust"
	"agentwall/internal/jail"
	"agentwall/internal/linux/cgroup"
	"agentwall/internal/linux/creds"
	"agentwall/internal/linux/footprint"
	"agentwall/internal/pace"
	"agentwall/loader"
	"agentwall/policy"
)

// Options are what whoever started the supervisor imposes on the wall. The zero value imposes nothing.
type Options struct {
	// Caller, if set, must accept the client's identity.
	Caller func(control.Peer) error
	// Ceiling limits the wall's policy or, with CeilingAudit, only reports what it would deny.
	Ceiling      *policy.Policy
	CeilingAudit bool
	// Observe sees every event, and must not block.
	Observe func(events.Event)
	// LostDenials hears of attempts that were blocked, of which Observe sees only a Lost event. It must not block.
	LostDenials func(count uint64)
	// Started is called once the wall is up, and must not block. setCeiling returns when the new one is in force.
	Started func(status control.Status, setCeiling func(ceiling *policy.Policy, audit bool) error)
	// MaxPolicyBytes limits the text of the policy, live rules included.
	MaxPolicyBytes int
}

const (
	exitBudget  = 124
	exitFailure = 125

	startTimeout = 5 * time.Second // for the rest of a Start that has begun to arrive, and a second more for each MiB
	termGrace    = 5 * time.Second // between SIGTERM and SIGKILL
	linger       = 3 * time.Second // for bytes that were written just before the command ended
	gateLinger   = time.Second     // the same through the gate, which cannot tell them from an origin that is slow to close
)

// A wall is one cgroup, one policy, and the parts that enforce the one on the other.
type wall struct {
	options  Options
	start    *control.Start // without its Policy, Roots and Command once the wall is up
	client   *clientLink
	owner    control.Identity // who may control the wall
	status   control.Status   // the part that never changes
	sockets  []hostSocket
	warnings []string // for the client, at the start

	registration *registry.Registration
	cgroup       *cgroup.Cgroup
	jail         *jail.Jail // nil for an attached cgroup
	hooks        *loader.Hooks
	pins         *pins.Table
	watcher      *dnswatch.Watcher
	gate         *gate.Gate
	authority    *trust.Authority // nil unless the command trusts the gate
	approvals    *approval.Queue
	log          *eventLog
	budgets      budgets
	processes    processNames
	ownAddrs     ownAddrs

	changing sync.Mutex // held through each change of rules
	rules    atomic.Pointer[rules]

	cutShort bool           // the command did not end by itself
	reading  chan struct{}  // closed when the kernel's reports are drained
	requests sync.WaitGroup // the control socket and its connections
	sweeping sync.WaitGroup
	ending   chan ending   // the first reason to end wins
	ended    chan struct{} // closed when the wall is gone
}

// An ending is a reason to end the wall before its command does.
type ending struct {
	gently bool  // SIGTERM first
	cause  error // for the client
}

// Supervise serves one client: it reads a Start from conn, and returns when that wall has ended. It drops the
// process's privileges, so a process calls it once. An error has been sent to the client too.
func Supervise(conn *control.Conn, options Options) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	w := &wall{options: options, ending: make(chan ending, 1), ended: make(chan struct{})}
	started, err := w.build(conn)
	if err != nil {
		w.dismantle()
		_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_ = conn.Send(control.Message{Failure: failure.From(err)}) // the client may be gone
		return err
	}
	w.client.open(started)
	if options.Started != nil {
		options.Started(w.currentStatus(), w.setCeiling)
	}

	footprint.Settle()
	go w.listenToClient()
	go func() {
		<-signals
		w.end(ending{gently: true})
	}()
	w.requests.Go(w.serveControl)

	exit, end := w.await()
	w.dismantle()
	w.finish(exit, end)
	return end.cause
}

// end asks for the wall to end, and does not wait.
func (w *wall) end(why ending) {
	select {
	case w.ending <- why:
	default:
	}
}

// await returns when the command has ended, ending it if asked to.
func (w *wall) await() (exit jail.State, end ending) {
	if w.jail == nil {
		return exit, <-w.ending
	}
	// These two are the goroutine's until exited is closed.
	var state jail.State
	var lost error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		lost = w.followCommand(&state)
	}()

	select {
	case <-exited:
		end.cause = lost
		return state, end
	case end = <-w.ending:
	}
	w.cutShort = true
	// If this fails, the kill below still ends everything.
	_ = w.hooks.Shut()
	if end.gently {
		_ = w.jail.SignalAll(syscall.SIGTERM)
		_ = w.jail.SignalAll(syscall.SIGCONT)
		select {
		case <-exited:
			return state, end
		case <-time.After(termGrace):
		}
	}
	_ = w.jail.SignalAll(syscall.SIGKILL)
	select {
	case <-exited:
		return state, end
	case <-time.After(time.Second): // removing the cgroup kills what is left
		return jail.State{Signal: int(syscall.SIGKILL), Code: 128 + int(syscall.SIGKILL)}, end
	}
}

func (w *wall) followCommand(exit *jail.State) error {
	for {
		state, err := w.jail.Wait()
		if err != nil {
			return fmt.Errorf("lost the command: %w", err)
		}
		if !state.Stopped {
			*exit = state
			return nil
		}
		w.client.send(control.Message{Suspended: &control.Signal{Number: state.Signal}})
	}
}

// dismantle takes down whatever part of the wall was built. Processes go first and hooks last, so that nothing is
// ever outside the wall.
func (w *wall) dismantle() {
	if w.jail != nil {
		w.jail.Close()
	}
	if w.cgroup != nil && w.start.Cgroup == "" {
		_ = w.cgroup.Remove() // the next run sweeps up what this leaves
		if w.reading != nil {
			if !w.cutShort {
				w.gate.Linger(gateLinger)
			}
			_ = w.hooks.Reap(linger) // otherwise the sockets time out, still behind the hooks
		}
	}
	if w.gate != nil {
		w.approvals.Close()
		w.gate.Close()
	}
	if w.watcher != nil {
		w.watcher.Close()
	}
	if w.reading != nil && w.hooks.Drain() == nil {
		<-w.reading
	}
	if w.registration != nil {
		_ = creds.AsRoot(w.registration.Close) // as above
	}
	w.budgets.stopClock()
	w.sweeping.Wait()
}

// finish gives the last events and the account of the run to all who listen.
func (w *wall) finish(state jail.State, end ending) {
	exit := &control.Exit{Summary: w.log.close()}
	switch {
	case exit.Summary.BudgetsExhausted > 0:
		exit.Summary.ExitCode = exitBudget
	case end.cause != nil:
		exit.Summary.ExitCode = exitFailure
	default:
		exit.Summary.ExitCode, exit.Signal = state.Code, state.Signal
	}
	exit.Summary.Added = w.rules.Load().accepted
	close(w.ended)
	if end.cause != nil {
		w.client.send(control.Message{Failure: failure.From(end.cause)})
	}
	w.client.close(exit)
	pace.Within(time.Second, w.requests.Wait)
}
