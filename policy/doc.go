// Package policy parses egress rules and decides what they allow. It needs no kernel, network or privilege.
//
// Call [Load] with the text of the rules, and [Policy.Under] to put the result below an administrator's ceiling. Then
// ask about each step of an attempt:
//
//   - [Policy.Lookup]: may this name resolve?
//   - [Policy.Connect]: may this connection or datagram leave?
//   - [Policy.Request]: may this HTTP request pass, or must someone approve it?
//
// Each answer is a [Decision], whose zero value denies. A denial has a reason and, where one exists, the narrowest line
// that would allow the attempt.
//
// A kernel matches no patterns, so [Policy.Table] and [Policy.Grants] spell the same rules out as addresses and ports for
// package loader. One evaluator answers all five, and so they cannot disagree.
//
// docs/policy.md defines the language.
package policy
