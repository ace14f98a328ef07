package supervisor

import (
	"os"

	"agentwall/internal/control"
	"agentwall/internal/gate/trust"
	"agentwall/internal/jail"
	"agentwall/internal/linux/cgroup"
	"agentwall/internal/linux/envlist"
)

// prepareJail makes the wall's cgroup, and has the command wait in it.
func (w *wall) prepareJail(conn *control.Conn, files []*os.File) error {
	spec := jail.Spec{Command: w.start.Command, Files: files, User: w.owner}
	var environ []string
	for _, entry := range spec.Command.Env {
		environ = append(environ, string(entry))
	}
	agent := envlist.Get(environ, "SSH_AUTH_SOCK")
	w.warnings = w.admitSockets(spec.Command, files, agent)
	if w.start.Gate || w.rules.Load().inForce.GatesTLS() {
		if err := w.trustGate(&spec, environ); err != nil {
			return err
		}
	}
	for _, arg := range spec.Command.Argv[:min(len(spec.Command.Argv), 32)] {
		w.status.Command = append(w.status.Command, string(arg[:min(len(arg), 256)]))
	}
	// Both read the caller's entry in /proc, which must not have passed to another process meanwhile.
	return conn.Inspect(func(caller control.Peer) (err error) {
		if w.cgroup, err = cgroup.New(caller.PID, w.status.Wall); err != nil {
			return machineFailure(err)
		}
		spec.Cgroup = w.cgroup
		w.jail, err = jail.Prepare(spec)
		return err
	})
}

// trustGate makes the run's root, and lays it over the places where the command's programs look for theirs.
func (w *wall) trustGate(spec *jail.Spec, environ []string) (err error) {
	if w.authority, err = trust.NewAuthority(); err != nil {
		return err
	}
	// The client cannot know that the ceiling gates a host.
	if len(w.start.Roots) == 0 {
		if w.start.Roots, err = trust.UserRoots(nil); err != nil {
			return err
		}
	}
	home := envlist.Get(environ, "HOME")
	spec.Overlays, spec.Env, err = trust.Install(w.authority, w.start.Roots, environ, home)
	return err
}

// startCommand lets the command run, and completes the message that says so.
func (w *wall) startCommand(m *control.Message) error {
	started, err := w.jail.Start()
	if err != nil {
		return err
	}
	w.status.PID, w.status.Hidden = started.PID, started.Hidden
	m.Started.PID, m.Started.Warnings = started.PID, append(w.warnings, started.Warnings...)
	if started.Pty != nil {
		m.Files = []*os.File{started.Pty}
	}
	return nil
}
