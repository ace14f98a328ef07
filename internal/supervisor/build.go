package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/control/registry"
	"agentwall/internal/enforcer/dnswatch"
	"agentwall/internal/enforcer/pins"
	"agentwall/internal/failure"
	"agentwall/internal/gate"
	"agentwall/internal/gate/approval"
	"agentwall/internal/linux/cgroup"
	"agentwall/internal/linux/creds"
	"agentwall/loader"
	"agentwall/policy"
)

// build reads the client's Start and puts up the wall. On an error the command has not run.
func (w *wall) build(conn *control.Conn) (started control.Message, err error) {
	request, err := receiveStart(conn)
	if err != nil {
		return started, err
	}
	defer closeFiles(request.Files)
	w.start, w.client = request.Start, newClientLink(conn)

	if err := w.admit(conn); err != nil {
		return started, err
	}
	loaded := w.loadHooks()
	rules, err := w.compile(rules{sources: w.start.Policy, ceiling: w.options.Ceiling, ceilingAudit: w.options.CeilingAudit})
	if err != nil {
		return started, err
	}
	w.rules.Store(rules)

	if w.registration, err = registry.Register(w.owner.UID, w.start.Name); err != nil {
		return started, err
	}
	w.status = control.Status{Wall: w.registration.Name(), UID: w.owner.UID, Started: time.Now(), Audit: w.start.Audit}
	w.log = newEventLog(w.status.Wall, w.options, w.client)

	// No code of the user's runs in it before Start.
	if w.start.Command != nil {
		err = w.prepareJail(conn, request.Files)
	} else {
		w.cgroup, err = cgroup.Open(w.start.Cgroup)
	}
	if err != nil {
		return started, err
	}
	w.status.Cgroup = w.cgroup.Path()
	if err := w.raiseHooks(loaded, rules); err != nil {
		return started, err
	}

	started.Started = &control.Started{Wall: w.status.Wall}
	if w.jail == nil {
		if err := w.cgroup.Mark(w.status.Wall); err != nil {
			return started, err
		}
	}
	if err := creds.DropPrivileges(w.owner); err != nil {
		return started, err
	}
	w.serve()
	if w.jail != nil {
		if err := w.startCommand(&started); err != nil {
			return started, err
		}
	}
	w.sweeping.Go(sweep)
	w.start.Policy, w.start.Roots, w.start.Command = nil, nil, nil
	return started, nil
}

// sweep clears what dead supervisors left. It looks at every wall on the host, so the command does not wait for it.
// What it cannot clear is still closed.
func sweep() {
	removed, _ := cgroup.Sweep()
	_ = loader.ReapCgroups(removed)
}

func receiveStart(conn *control.Conn) (control.Message, error) {
	var request control.Message
	size, err := conn.Await() // the client may be reading its policy from a slow pipe
	if err == nil {
		err = conn.SetReadDeadline(time.Now().Add(startTimeout + time.Duration(size>>20)*time.Second))
	}
	if err == nil {
		request, err = conn.Receive()
	}
	if err != nil {
		return request, fmt.Errorf("read the client's request: %w", err)
	}
	switch start := request.Start; {
	case request.About != nil:
		err = cmp.Or(conn.Send(control.Message{Reply: &control.Reply{Release: control.Release}}), errors.New("no wall was asked for"))
	case start == nil:
		err = errors.New("the first message must be a start")
	case (start.Command == nil) == (start.Cgroup == ""):
		err = errors.New("a start names either a command or a cgroup")
	case start.Command != nil && len(start.Command.Argv) == 0:
		err = errors.New("the command is empty")
	case start.PinGrace < 0 || start.AskTimeout < 0:
		err = errors.New("a duration is negative")
	default:
		conn.SetLimit(maxPolicyMessage, 0)
		return request, conn.SetReadDeadline(time.Time{})
	}
	closeFiles(request.Files)
	return request, err
}

// loadHooks starts on the slowest part of a start, which is the kernel's verifier. The function returned waits for it.
func (w *wall) loadHooks() func() (*loader.Hooks, error) {
	config := loader.Config{
		Sealed:       w.start.Command != nil,
		Capture:      w.start.Capture,
		ReportPassed: w.start.Audit || w.start.LogAllowed || w.options.CeilingAudit,
	}
	loaded := sync.OnceValues(func() (*loader.Hooks, error) { return loader.Load(config) })
	go loaded() //nolint:errcheck // the caller's own call returns the same
	return loaded
}

// raiseHooks gives the kernel's side the policy, and attaches it.
func (w *wall) raiseHooks(loaded func() (*loader.Hooks, error), rules *rules) (err error) {
	if w.hooks, err = loaded(); err != nil {
		return machineFailure(err)
	}
	w.pins = pins.New(pins.Config{Kernel: w.hooks, Grace: w.start.PinGrace, Now: loader.Now, Own: w.ownAddrs.has, Apart: w.start.Learn})
	const hosts = "/etc/hosts"
	w.watcher, err = dnswatch.New(dnswatch.Config{
		Judge: nameJudge{w}, ResolvConf: "/etc/resolv.conf", HostsFile: hosts, HostsChanges: dnswatch.Changes(hosts), Sender: w.querySender,
	})
	if err != nil {
		return err
	}
	if err := w.enforce(rules); err != nil {
		return err
	}
	if err := w.hooks.Attach(w.cgroup.File()); err != nil {
		return machineFailure(err)
	}
	return nil
}

// machineFailure adds a remedy, if it has none, to an error that comes from the kernel or from our privileges.
func machineFailure(err error) *failure.Error {
	f := failure.From(err)
	if f.Hint == "" {
		f.Hint = "`agentwall doctor` shows what this machine lacks, and how to mend it"
	}
	return f
}

func (w *wall) querySender(network string, local, remote netip.AddrPort, id uint16) (events.Process, bool) {
	proto := policy.UDP
	if network == "tcp" {
		proto, id = policy.TCP, 0
	}
	sender, ok := w.hooks.Sender(proto, local, remote, id)
	return sender.Process, ok
}

// serve starts on what the wall's processes send us.
func (w *wall) serve() {
	w.approvals = approval.New(approval.Config{
		Wall:    w.status.Wall,
		Timeout: w.start.AskTimeout,
		Hold:    w.start.Prompts || w.start.Wait,
		Ask:     func(q control.Question) { w.client.send(control.Message{Question: &q}) },
		Settled: func(a control.Answer) { w.client.send(control.Message{Settled: &a}) },
	})
	w.gate = gate.New(gate.Config{Wall: gateWall{w}, Authority: w.authority, Roots: w.start.Roots, Approvals: w.approvals})

	services := w.hooks.Services()
	for _, conn := range services.WatcherUDP {
		go w.watcher.ServeUDP(conn)
	}
	for _, listener := range services.WatcherTCP {
		go w.watcher.ServeTCP(listener)
	}
	for _, listener := range services.Gate {
		go w.gate.Serve(listener)
	}

	w.reading = make(chan struct{})
	go func() {
		defer close(w.reading)
		if err := w.hooks.Reports(w.onReport); err != nil {
			w.end(ending{cause: err})
		}
	}()
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
