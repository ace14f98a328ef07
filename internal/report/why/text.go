package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"agentwall/events"
	"agentwall/internal/report"
)

const (
	opening = "You are running inside agentwall, a firewall that your user set up on purpose. It stopped these, the latest first:\n"
	closing = `These are decisions, not faults. Do not retry them, and do not look for a way round, such as another host, a proxy or a mirror.
Carry on with what does not need them. Tell the user what was stopped, why you needed it, and the rule after "to permit", if there is one.
`
	changed = "the user changed the policy, so what is listed below this line may be tried once more"
)

// Text words the denials for a model, and returns "" if there are none.
func Text(latest []events.Event, now time.Time) string {
	latest = slices.Clone(latest)
	for len(latest) > 0 && latest[0].Type == events.Policy {
		latest = latest[1:]
	}
	if len(latest) == 0 {
		return ""
	}
	var b strings.Builder
	for _, e := range slices.Backward(latest) {
		line := strings.TrimPrefix(report.Line(e, false), "agentwall: ")
		if e.Type == events.Policy {
			line = changed
		}
		fmt.Fprintf(&b, "- %v ago: %s\n", max(now.Sub(e.Time), 0).Truncate(time.Second), line)
	}
	return opening + b.String() + closing
}
