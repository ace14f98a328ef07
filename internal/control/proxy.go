package control

// Proxy is what a user or the administrator says about the way out. Its URLs hold the credentials, which stay in the
// supervisor.
type Proxy struct {
	URL   string `json:"url,omitempty"`
	Plain string `json:"plain,omitempty"` // for plain HTTP, if that has another
	// Given says that URL came from a flag, and carries everything. One from the environment is used only by programs
	// that dial it, and for names that do not resolve.
	Given  bool   `json:"given,omitempty"`
	None   bool   `json:"none,omitempty"`   // use no proxy, not even the daemon's
	Direct string `json:"direct,omitempty"` // as NO_PROXY
	// Named are the proxies in the command's environment, with no credentials.
	Named []string `json:"named,omitempty"`
}

// ProxyCheck is how the daemon's proxy answered.
type ProxyCheck struct {
	URL   string `json:"url"` // with no credentials
	Error string `json:"error,omitempty"`
}

// version returns the oldest version whose peers do all that a message asks.
func (m *Message) version() int {
	if m.Start != nil && m.Start.Proxy != nil && m.Start.Proxy.Given {
		return 2
	}
	return 1
}
