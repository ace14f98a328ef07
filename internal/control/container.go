package control

import (
	"time"

	"agentwall/events"
)

// The defaults of a Start's durations.
const (
	DefaultAskTimeout = 2 * time.Minute
	DefaultPinGrace   = 10 * time.Minute
)

// A Container asks for a wall around a container or a pod. That wall outlives its client, and ends when the cgroup is
// removed. So its supervisor reads the policy itself, from files that root chose.
type Container struct {
	events.Workload
	Cgroup string `json:"cgroup"` // a directory of the cgroup2 mount

	Policy string   `json:"policy"`
	Rules  []string `json:"rules,omitempty"` // lines to add to Policy
	// Narrower is a second policy that must allow an attempt too.
	Narrower string `json:"narrower,omitempty"`
}
