package secrets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agentwall/policy"
)

const (
	tokenHost = "platform.claude.com"
	// refreshAhead is how long before its end Claude Code takes a token for expired.
	refreshAhead = 5 * time.Minute
)

// A Login is Claude Code's sign-in, kept outside a wall. A refresh token can be spent once, so the user's file is the
// sign-in's one owner: every wall, and Claude Code outside, reads it for each use and refreshes under its lock.
type Login struct {
	file            File
	access, refresh string // the placeholders, which stay the same through refreshes

	// A sign-in's tokens are told apart by their expiry.
	used atomic.Int64 // that of the token last swapped in
	mu   sync.Mutex   // held through a refresh
	told int64        // that of the wall's copy
}

func (l *Login) value() (string, error) {
	s, err := l.file.SignIn()
	l.used.Store(s.ExpiresAt)
	return s.AccessToken, err
}

// needsRenewal reports whether the wall's request for tokens must go to the server. It need not if someone else has
// refreshed, unless the wall asks early: its token was then refused, and that may have been the new one.
func (l *Login) needsRenewal(s SignIn) bool {
	expires := func(at int64) bool { return time.Until(time.UnixMilli(at)) <= refreshAhead }
	return s.ExpiresAt == l.told || expires(s.ExpiresAt) || !expires(l.told) && s.ExpiresAt == l.used.Load()
}

// Refreshed returns the login whose token endpoint a request is for, or nil.
func (v *Vault) Refreshed(c policy.Credentials, host string) *Login {
	switch {
	case host != tokenHost || !slices.ContainsFunc(c.Swaps, func(s policy.Swap) bool { return s.Login }):
		return nil
	case v == nil || v.login == nil:
		return &Login{} // which refuses every request, since the user is signed out
	}
	return v.login
}

// A tokenRequest and a tokenAnswer are those of RFC 6749, in JSON. No other field passes, in either direction.
type tokenRequest struct {
	Grant        string `json:"grant_type"`
	RefreshToken string `json:"refresh_token"`
	ClientID     string `json:"client_id,omitempty"`
	Scope        string `json:"scope,omitempty"`
}

type tokenAnswer struct {
	Type         string  `json:"token_type,omitempty"`
	AccessToken  string  `json:"access_token,omitempty"`
	RefreshToken string  `json:"refresh_token,omitempty"`
	ExpiresIn    float64 `json:"expires_in,omitempty"` // in seconds
	Scope        string  `json:"scope,omitempty"`
	Error        string  `json:"error,omitempty"`
}

// A Post sends JSON to the token endpoint, once, and returns the answer even if the wall ends meanwhile.
type Post func(body []byte) (status int, answer []byte, err error)

// Refresh answers the wall's request for new tokens, with placeholders. It returns a *refusal.Error for a request that
// is not about this sign-in.
func (l *Login) Refresh(body []byte, post Post) (status int, answer []byte, err error) {
	var asked tokenRequest
	if json.Unmarshal(body, &asked) != nil || asked.Grant != "refresh_token" || asked.RefreshToken != l.refresh || l.refresh == "" {
		return 0, nil, foreign("it asks for the tokens of a sign-in that this wall was not given; sign in outside the wall")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	unlock, err := l.file.lock(".oauth_refresh.lock")
	if err != nil {
		return 0, nil, err
	}
	defer unlock()
	s, err := l.file.SignIn()
	if err != nil {
		return 0, nil, err
	}
	status, reply := http.StatusOK, tokenAnswer{}
	if l.needsRenewal(s) {
		if status, reply.Error, err = l.renew(&s, cmp.Or(s.ClientID, asked.ClientID), post); err != nil {
			return 0, nil, err
		}
	}
	if status == http.StatusOK {
		l.told = s.ExpiresAt
		reply = tokenAnswer{
			Type: "Bearer", AccessToken: l.access, RefreshToken: l.refresh, Scope: strings.Join(s.Scopes, " "),
			ExpiresIn: max(time.Until(time.UnixMilli(s.ExpiresAt)).Round(time.Second).Seconds(), 1),
		}
	}
	answer, err = json.Marshal(reply)
	return status, answer, err
}

// renew spends the refresh token, and saves what it gets in s and in the file. If the server refuses, it returns the
// status and OAuth's code for the refusal.
func (l *Login) renew(s *SignIn, clientID string, post Post) (status int, code string, err error) {
	spent := s.RefreshToken
	// A rehearsal, since tokens that cannot be saved are lost.
	if err := l.file.save(spent, *s); err != nil {
		return 0, "", fmt.Errorf("new tokens could not be saved: %w", err)
	}
	// The scopes are the sign-in's own, or the wall could narrow it for everyone.
	body, _ := json.Marshal(tokenRequest{"refresh_token", spent, clientID, strings.Join(s.Scopes, " ")}) // cannot fail for strings
	status, body, err = post(body)
	if err != nil {
		return 0, "", err
	}
	var got tokenAnswer
	_ = json.Unmarshal(body, &got) // a field of an odd type must not cost the tokens beside it
	if status != http.StatusOK {
		// Any other text might quote a token.
		if slices.Contains([]string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "invalid_scope"}, got.Error) {
			return status, got.Error, nil
		}
		return status, "refresh_failed", nil
	}
	if CheckValue(got.AccessToken) != nil {
		return 0, "", errors.New("the server's answer holds no access token")
	}
	s.AccessToken, s.RefreshToken = got.AccessToken, cmp.Or(got.RefreshToken, spent)
	s.ExpiresAt = time.Now().UnixMilli() + int64(got.ExpiresIn*1000)
	return status, "", l.file.save(spent, *s)
}
