package control

import (
	"fmt"

	"agentwall/events"
	"agentwall/policy"
)

// Hello says which wall a supervisor's link is for. It is sent once the wall is up, and on each new connection.
type Hello struct {
	Wall string `json:"wall"`
	UID  uint32 `json:"uid"`
	// Bound marks a wall that a daemon started: it takes Terms, and counts against its user's limits.
	Bound bool `json:"bound,omitempty"`
}

// A Report is what happened since the last one. The supervisor keeps it until the daemon answers with a Reply.
type Report struct {
	Events []events.Event `json:"events,omitempty"`
	// Counters include the attempts whose events were lost.
	events.Counters
	Lost uint64 `json:"lost,omitempty"`
}

// Terms are what the administrator asks of a wall. The supervisor answers with Applied.
type Terms struct {
	Serial       uint64  `json:"serial"`
	Ceiling      *Source `json:"ceiling,omitempty"` // nil: there is none
	CeilingAudit bool    `json:"ceiling_audit,omitempty"`
	EventRate    int     `json:"event_rate,omitempty"`
	// Proxy counts only for a wall that is starting.
	Proxy *Proxy `json:"proxy,omitempty"`
	// Link is the socket at which this daemon, and the next, can be found again.
	Link string `json:"link"`
}

// Applied says that the Terms with this Serial are in force, or why the earlier ones still are.
type Applied struct {
	Serial uint64 `json:"serial"`
	Error  string `json:"error,omitempty"`
}

// A Ceiling is the administrator's limit on a wall. A nil Policy sets none.
type Ceiling struct {
	Policy *policy.Policy
	Audit  bool // it only reports what it would deny
}

// LoadCeiling parses a ceiling's text. With no source there is no ceiling, and the policy is nil.
func LoadCeiling(source *Source) (*policy.Policy, error) {
	if source == nil {
		return nil, nil
	}
	p, err := policy.Load(policy.Source(*source))
	if err == nil && len(p.SecretLines()) > 0 {
		return nil, &policy.Error{
			File: source.Name, Message: fmt.Sprintf("%q cannot be in a ceiling, since credentials are each user's own", p.SecretLines()[0]),
			Hint: "put it in the user's policy; in a ceiling, use a preset's plain form",
		}
	}
	return p, err
}
