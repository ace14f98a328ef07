package supervisor

import (
	"fmt"

	"agentwall/internal/control"
	"agentwall/internal/failure"
	"agentwall/internal/linux/cgroup"
)

// admit decides whether the client may have the wall that it asked for, and whose wall that is.
func (w *wall) admit(conn *control.Conn) error {
	var c control.Peer
	err := conn.Inspect(func(peer control.Peer) error {
		c = peer
		if w.options.Caller != nil {
			if err := w.options.Caller(peer); err != nil {
				return err
			}
		}
		return refuseWalled(peer)
	})
	if err != nil {
		return err
	}

	w.owner = c.Identity
	command := w.start.Command
	switch {
	case c.UID != 0 && command == nil:
		return &failure.Error{Message: "only root may wall an existing cgroup", Hint: "use sudo"}
	case c.UID != 0 && command.User != nil:
		return &failure.Error{Message: "only root may run a command as another user", Hint: "leave out --user"}
	case command != nil && command.User != nil:
		w.owner = *command.User
	}
	return nil
}

func refuseWalled(peer control.Peer) error {
	walled, err := cgroup.Walled(peer.PID)
	if err != nil {
		return fmt.Errorf("cannot tell whether the caller is inside a wall: %w", err)
	}
	if walled {
		return &failure.Error{Message: "nothing inside a wall may start or control one", Hint: "run this from outside the wall"}
	}
	return nil
}
