package main

import (
	"log/slog"
	"os"

	"agentwall/internal/control"
	"agentwall/internal/daemon"
	"agentwall/internal/supervisor"
	"agentwall/policy"
)

// maxUserPolicy bounds the policy of a wall that the daemon starts, live rules included.
const maxUserPolicy = 64 << 20

// superviseLinked serves the client on descriptor fd. A linkFD above 2 is the link to the daemon that started us,
// whose ceiling binds the wall. Any other wall only reports to the daemon, if the host has one.
func superviseLinked(fd, linkFD int) error {
	var (
		link    *daemon.Link
		options supervisor.Options
	)
	if linkFD > 2 {
		var (
			ceiling daemon.Ceiling
			err     error
		)
		if link, ceiling, err = daemon.Inherit(os.NewFile(uintptr(linkFD), "link")); err != nil {
			// No ceiling, so no wall. This way the client hears why.
			options.Caller = func(control.Peer) error { return err }
		}
		options.Ceiling, options.CeilingAudit, options.MaxPolicyBytes = ceiling.Policy, ceiling.Audit, maxUserPolicy
	} else {
		link = daemon.Volunteer()
	}
	if link == nil {
		return supervisor.SuperviseDescriptor(fd, options)
	}
	options.Observe, options.LostDenials = link.Observe, link.LostDenials
	options.Started = func(status control.Status, setCeiling func(*policy.Policy, bool) error) {
		link.Start(status, func(c daemon.Ceiling) error { return setCeiling(c.Policy, c.Audit) })
	}
	err := supervisor.SuperviseDescriptor(fd, options)
	if lost := link.Close(); lost > 0 && linkFD > 2 {
		slog.Warn("a wall ended while the daemon was away, and its last events are in no log of the host's", "lost", lost)
	}
	return err
}
