package main

import (
	"log/slog"
	"os"

	"agentwall/internal/control"
	"agentwall/internal/supervisor"
	"agentwall/internal/supervisor/link"
	"agentwall/policy"
)

// maxUserPolicy bounds the policy of a wall that the daemon starts, live rules included.
const maxUserPolicy = 64 << 20

// superviseLinked serves the client on descriptor fd. A linkFD above 2 is the link to the daemon that started us,
// whose ceiling binds the wall. Any other wall only reports to the daemon, if the host has one.
func superviseLinked(fd, linkFD int) error {
	var (
		tie     *link.Link
		options supervisor.Options
	)
	if linkFD > 2 {
		var (
			ceiling link.Ceiling
			err     error
		)
		if tie, ceiling, err = link.Inherit(os.NewFile(uintptr(linkFD), "link")); err != nil {
			// No ceiling, so no wall. This way the client hears why.
			options.Caller = func(control.Peer) error { return err }
		}
		options.Ceiling, options.CeilingAudit, options.MaxPolicyBytes = ceiling.Policy, ceiling.Audit, maxUserPolicy
	} else {
		tie = link.Volunteer()
	}
	if tie == nil {
		return supervisor.SuperviseDescriptor(fd, options)
	}
	options.Observe, options.LostDenials = tie.Observe, tie.LostDenials
	options.Started = func(status control.Status, setCeiling func(*policy.Policy, bool) error) {
		tie.Start(status, func(c link.Ceiling) error { return setCeiling(c.Policy, c.Audit) })
	}
	err := supervisor.SuperviseDescriptor(fd, options)
	if lost := tie.Close(); lost > 0 && linkFD > 2 {
		slog.Warn("a wall ended while the daemon was away, and its last events are in no log of the host's", "lost", lost)
	}
	return err
}
