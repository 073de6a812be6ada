"""Each public function timed beside its fastest peer."""
