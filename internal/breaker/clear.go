package breaker

// Clear closes and forgets all breakers.
func (s *Set) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ailing.Purge()
}
