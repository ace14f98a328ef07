package supervisor

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agentwall/internal/control"
	"agentwall/policy"
)

// A hostSocket is one of the host's unix sockets that the wall can reach.
type hostSocket struct {
	path  string // with no symbolic link
	agent bool   // the user's own ssh-agent, which needs no rule
}

// admitSockets drops the sockets that the ceiling does not allow from the command's, and says which. The client chose
// them, so each is judged by where its descriptor really leads.
func (w *wall) admitSockets(command *control.Command, files []*os.File, agent string) (warnings []string) {
	command.Sockets = slices.DeleteFunc(command.Sockets, func(place control.Place) bool {
		fd := int(files[place.File].Fd())
		var stat unix.Stat_t
		path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if err != nil || unix.Fstat(fd, &stat) != nil {
			warnings = append(warnings, fmt.Sprintf("the socket %q stays out of reach: it cannot be examined", place.Path))
			return true
		}
		socket := hostSocket{path, stat.Uid == w.owner.UID && string(place.Path) == agent}
		if w.rules.Load().forbids(socket) {
			warnings = append(warnings, fmt.Sprintf("the socket %q stays out of reach: the host's ceiling does not allow it", path))
			return true
		}
		w.sockets = append(w.sockets, socket)
		return false
	})
	return warnings
}

// forbids reports whether a socket is above the ceiling.
func (r *rules) forbids(socket hostSocket) bool {
	ceiling := r.ceiling
	if ceiling == nil || r.ceilingAudit {
		return false
	}
	if socket.agent {
		return ceiling.Socket(socket.path).Reason == policy.DeniedByRule
	}
	// A ceiling's patterns count only when it stands over a policy that names the socket.
	keyword, target, _ := strings.Cut(nothingAllowed().Socket(socket.path).Hint, " ")
	wanting, err := policy.Load(policy.Flag(keyword, target))
	return err != nil || wanting.Under(ceiling).Socket(socket.path).Action != policy.Allow
}
