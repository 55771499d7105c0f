"""What a response is worth: length rewards for RL, and the scorers that search and RL share."""
