"""What the RL recipes share: rewarding rollouts, and the policy-gradient step."""
